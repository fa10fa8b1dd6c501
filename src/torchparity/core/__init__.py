"""Trials, observations, the judge and results."""
