"""Turns a DataFrame's columns into checked blocks of rows."""
