"""Runs one job on the driver, from its plan to its result. Start at ``retry``."""
