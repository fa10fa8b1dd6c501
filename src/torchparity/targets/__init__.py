"""The ways of running a model, and the names that select them."""
