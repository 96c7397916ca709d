"""Indexes that find a query's nearest items among one rank's."""
