"""Nearest neighbors among all ranks' items."""
