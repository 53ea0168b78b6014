"""Compute a network's values by executing the program that the simulator times."""
