"""TensorCore → SRF → MXU."""
