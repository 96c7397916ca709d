"""What collectives put on the sockets, from 2 to 64 processes.

docs/benchmarks/scaling.md has the method.
"""
