"""flintml against MLlib, side by side in one session. docs/benchmarks/method.md has the method."""
