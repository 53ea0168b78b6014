"""Validate presets against measurements of real chips, and fit their parameters."""
