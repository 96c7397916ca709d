"""MLlib's JSON and Parquet files on the local disk."""
