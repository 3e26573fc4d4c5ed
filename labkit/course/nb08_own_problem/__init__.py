"""Notebook 08: Your own problem."""
