"""Applications built on dspsim."""
