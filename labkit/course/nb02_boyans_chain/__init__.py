"""Notebook 02: Boyan's Chain."""
