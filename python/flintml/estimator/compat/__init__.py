"""The code that depends on private names of pyspark's pipelines and of MLflow."""
