"""Notebook 09: Can you trust it?"""
