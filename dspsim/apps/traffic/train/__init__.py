"""Train and prune the traffic model. Requires PyTorch, the ``train`` extra."""
