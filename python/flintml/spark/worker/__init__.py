"""Inside a Spark task: one rank's part of a job. Start at ``task``."""
