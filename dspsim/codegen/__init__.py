"""Generate and verify the program that implements a mapping."""
