"""Checking answers, marking notebooks, saving panels as pictures, and the plugin for nbval."""
