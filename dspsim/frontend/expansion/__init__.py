"""Expand operators that have no kernel into subgraphs of operators that do."""
