"""The SimPy model that assigns start and end times to a program's commands."""
