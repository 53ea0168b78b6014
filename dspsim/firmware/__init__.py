"""Generate a self-contained C11 project from the program that the simulator times."""
