"""Entry point of ``python -m dspsim.traffic.train``."""
