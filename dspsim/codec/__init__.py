"""Pruned weights as Huffman-coded blocks. docs/compression.md specifies the format."""
