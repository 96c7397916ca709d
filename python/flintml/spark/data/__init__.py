"""From a DataFrame's columns to checked blocks of rows."""
