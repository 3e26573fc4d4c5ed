"""Notebook 06: Reacher."""
