"""Simulate streams and tasks: choose their schedules, find the steady state, check values."""
