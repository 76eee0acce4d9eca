"""The time of a step, at both resolutions."""
