"""What is asked of the node: arrivals, their lengths, and traces."""
