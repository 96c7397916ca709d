"""A rank's rows, and the few hot kernels that read them."""
