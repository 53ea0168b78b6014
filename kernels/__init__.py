"""Host kernels that compute the values of the simulated chip's commands."""
