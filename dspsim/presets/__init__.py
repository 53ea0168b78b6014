"""Chips and their kernel libraries, as YAML."""
