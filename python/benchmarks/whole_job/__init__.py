"""Whole jobs: unedited ``pyspark.ml`` scripts, each run as a new application."""
