"""Scoring a DataFrame: the choice of JVM, Python or GPU, and the Python UDF."""
