"""Fitted models without Spark: their numbers, their outputs for rows, and their files."""
