"""Many cases at once: suites, workers, resuming, and the parity table."""
