"""Shapes, FLOPs and memory of a model, from a run without data."""
