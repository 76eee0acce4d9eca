"""The software on the node: memory layout, KV cache, expert routing, operators to descriptors."""
