"""Design-space sweeps. Workers import this package, so it loads nothing itself."""
