"""The lessons: a folder for each notebook, with its panels, exercises and computations.

They import only the names that the manual shows, so you could have written any of them.
"""
