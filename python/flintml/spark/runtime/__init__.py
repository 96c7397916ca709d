"""On the driver: one job, from its plan to its result. Start at ``retry``."""
