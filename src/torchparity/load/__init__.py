"""Models, weights and examples from the names and files that users give."""
