"""A stand-in for the part of cuVS that flintml uses, with the signatures of release 26.10.

It takes only the CuPy stand-in's arrays. Like cuVS, it expands distances in float32, marks what it
did not find with the largest integer, and gives CAGRA's neighbors as uint32.
"""
