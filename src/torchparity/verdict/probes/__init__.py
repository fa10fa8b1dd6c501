"""Examples that are derived from the user's own."""
