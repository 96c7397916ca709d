"""Minimizers of a smooth convex loss, with an elastic-net penalty or bounds, on one rank."""
