"""Shows a fit: its progress while it runs, and its report afterwards."""
