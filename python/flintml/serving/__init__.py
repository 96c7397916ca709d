"""Reads saved models and scores rows with them. Nothing here needs Spark or Java."""
