"""Immutable data that all stages share: graph, loop nest, architecture, mapping, program, trace."""
