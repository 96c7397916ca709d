"""Fits a pipeline's feature stages on the ranks. ``serving`` applies them."""
