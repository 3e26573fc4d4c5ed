"""Notebook 05: Reproducing the paper."""
