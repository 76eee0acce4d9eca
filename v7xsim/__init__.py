"""A discrete-event simulator of the v7x inference node."""
