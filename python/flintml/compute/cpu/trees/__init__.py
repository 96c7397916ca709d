"""The passes that grow trees, on the CPU."""
