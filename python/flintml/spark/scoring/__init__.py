"""What ``transform`` does: in the JVM where it can, and in Python workers where that pays."""
