"""Predicted time: a model of the scheduled loops, on a machine that micro-benchmarks describe."""
