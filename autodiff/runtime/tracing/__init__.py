"""From a Python function and its arguments to operations that can be run."""
