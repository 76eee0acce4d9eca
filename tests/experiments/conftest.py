from studies.conftest import command

__all__ = ["command"]
