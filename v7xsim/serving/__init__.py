"""The request loop, and step timing at both resolutions."""
