"""Saved models and MLlib's usual feature stages, in NumPy."""
