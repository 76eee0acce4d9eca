"""The design's claims as checks: the catalogue, what measures each claim, and how it is judged."""
