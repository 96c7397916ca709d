"""Fitted models without Spark."""
