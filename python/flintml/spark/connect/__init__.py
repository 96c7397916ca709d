"""The back end for Spark Connect, which has DataFrames and nothing else."""
