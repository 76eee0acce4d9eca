"""The KV cache: two buffers or pages, and a prefix cache."""
