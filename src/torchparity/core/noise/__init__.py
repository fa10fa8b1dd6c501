"""Honest variations of eager, which show how far rounding alone moves each value."""
