"""Importing this defines every notebook's exercises.

A solution's argument `mistake` makes one common mistake on purpose, for the hint that goes with it.
"""

import labkit.course.nb01_density_ratios.exercises
import labkit.course.nb02_boyans_chain.exercises
import labkit.course.nb03_gendice_fails.exercises
import labkit.course.nb04_convergence.exercises
import labkit.course.nb05_reproducing.exercises
import labkit.course.nb06_reacher.exercises
import labkit.course.nb07_networks.exercises
import labkit.course.nb08_own_problem.exercises
import labkit.course.nb09_trust.exercises
import labkit.course.nb10_own_experiment.exercises  # noqa: F401
