"""Computations that serve one notebook: 03 (pitfalls), 05 (claims), 06 and 07 (baselines)."""
