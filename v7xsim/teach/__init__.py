"""Lessons on the four-phase dispatch protocol, told from what the real components record."""
