"""Lessons as a terminal diagram, an SVG, a page and a problem sheet."""
