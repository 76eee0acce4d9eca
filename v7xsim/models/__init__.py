"""Models as shapes, and shapes as operators."""
