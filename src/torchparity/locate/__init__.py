"""The search for the first wrong op."""
