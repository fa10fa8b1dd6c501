"""Which runs to make for one model and target, and what they mean."""
