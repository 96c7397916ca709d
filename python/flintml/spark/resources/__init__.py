"""The slots, GPUs and memory that a job's ranks get."""
