"""The request loop and what it is built from. Start at `engine.py`; `builder.py` wires the parts together."""
