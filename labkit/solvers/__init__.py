"""The ways of finding a density ratio. plain.py is the algorithm, written to be read."""
