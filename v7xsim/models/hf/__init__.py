"""Reads the keys of a Hugging Face config as a model's shape."""

from v7xsim.models.hf.model import shape_of

__all__ = ["shape_of"]
