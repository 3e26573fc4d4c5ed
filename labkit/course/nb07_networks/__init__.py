"""Notebook 07: Reacher with networks."""
