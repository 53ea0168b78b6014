"""Graph-to-graph transformations: folding, pruning, quantization and epilogue fusion."""
