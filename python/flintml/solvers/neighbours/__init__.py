"""Nearest neighbours among all ranks' items."""
