"""The only code that knows Spark's stages, tasks and file systems. Start at ``runtime``."""
