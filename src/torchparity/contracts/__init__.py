"""The constructor audit: one function per contract."""
