"""The control plane: the coordinator, each rank's connection to it, and the watchdog."""
