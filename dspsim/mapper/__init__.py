"""Search for a mapping: partitions, tiles, fusion groups and memory allocation."""
