"""Partition a model into the nodes of the DSP and those that the host runs, untimed."""
