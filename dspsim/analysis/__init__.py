"""Statistics of a simulated program, and the check of its outputs."""
