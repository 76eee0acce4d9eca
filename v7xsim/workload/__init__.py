"""What is asked of the node: requests, and models as operators."""
