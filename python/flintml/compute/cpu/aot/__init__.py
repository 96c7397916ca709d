"""Kernels compiled ahead of time: building their object code for a wheel, and loading it."""
