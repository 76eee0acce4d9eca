"""The node as SimPy components."""
