"""Compile tensors to C, and estimate what they cost."""

from lowering.cost import PerformanceEstimate, estimate_performance

__all__ = ["PerformanceEstimate", "estimate_performance"]
