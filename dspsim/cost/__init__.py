"""Compute, DMA, DRAM, energy and area models. No other package holds such formulas."""
