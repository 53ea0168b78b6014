"""Importers for model files, the zoo, layer lists, topologies and input data."""
