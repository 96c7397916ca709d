"""A stand-in for the part of cuML that flintml uses. Put its parent folder on PYTHONPATH."""

__version__ = "26.10.0+standin"
