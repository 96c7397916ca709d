"""Finds the rows that lie within eps of each other, and keeps no list of such pairs."""
