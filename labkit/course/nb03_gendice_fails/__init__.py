"""Notebook 03: Where GenDICE fails."""
