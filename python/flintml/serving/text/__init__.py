"""Java's and Spark's operations on strings, for whole Arrow arrays."""
