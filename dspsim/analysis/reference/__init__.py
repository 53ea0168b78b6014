"""Check outputs against a reference runtime."""
