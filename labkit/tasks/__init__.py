"""Tasks: a target policy, and the data to evaluate it from. Start at boyan.py, then base.py."""
