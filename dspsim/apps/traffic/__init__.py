"""Estimate traffic congestion from a road image."""
