"""A Spark cluster of separate hosts on one Linux machine, for tests and benchmarks."""
