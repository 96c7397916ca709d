"""Saved folders on the file systems that Spark reaches."""
