"""Measurements that are each run with `python -m`, and write one report."""
