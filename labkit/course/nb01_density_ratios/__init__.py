"""Notebook 01: Density ratios."""
