"""How data/reacher.npz is made: `python -m labkit.dataset`. Needs torch and MuJoCo."""
