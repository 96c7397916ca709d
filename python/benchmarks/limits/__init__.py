"""The six standard fits away from the standard case: other shapes, sizes, cores and peers."""
