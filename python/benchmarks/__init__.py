"""flintml against MLlib, side by side in one session. docs/performance.md has the method."""
