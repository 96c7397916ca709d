"""Fits a grid of settings to folds that the ranks hold once, and measures each model there."""
