"""Minimisers of a smooth convex loss plus an elastic-net penalty. They run on one rank."""
