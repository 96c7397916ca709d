"""Fast distributed estimators for Spark. Import them as you would from ``pyspark.ml``."""

__version__ = "0.1.0"
