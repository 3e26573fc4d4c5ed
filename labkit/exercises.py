"""Exercises: `define` one, `check` an answer, or ask for the worked `solution`."""

import importlib

from labkit.teaching.exercises.answers import (
    Feedback,
    MalformedAnswer,
    as_function,
    as_number,
    as_vector,
    right,
)
from labkit.teaching.exercises.checking import check, solution
from labkit.teaching.exercises.definitions import define

__all__ = [
    "Feedback",
    "MalformedAnswer",
    "as_function",
    "as_number",
    "as_vector",
    "check",
    "define",
    "right",
    "solution",
]

importlib.import_module("labkit.course.exercises")  # the notebooks' own, which use the names above
