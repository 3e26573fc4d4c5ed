"""The loop of solvers/plain.py, compiled with numba. Start at solver.py."""
