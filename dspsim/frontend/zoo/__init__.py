"""Well-known networks with seeded weights."""
