"""Notebook 10: Your own experiment."""
