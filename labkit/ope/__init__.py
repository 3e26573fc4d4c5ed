"""Off-policy evaluation (OPE) on users' own logs."""
