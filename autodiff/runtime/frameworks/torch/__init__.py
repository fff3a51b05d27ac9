"""Custom ops in PyTorch."""
