"""Notebook 04: Why GradientDICE converges."""
