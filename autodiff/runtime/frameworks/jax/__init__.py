"""Custom ops in JAX."""
