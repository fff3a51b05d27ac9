"""The C headers that kernels include."""
