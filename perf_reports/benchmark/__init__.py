"""The side-by-side benchmark: tegrad, PyTorch and JAX on the same operators and inputs."""
