"""The cost estimator: what a computation takes, counted without running it."""

from lowering.cost.estimate import PerformanceEstimate
from lowering.cost.performance import estimate_performance, predict_time

__all__ = ["PerformanceEstimate", "estimate_performance", "predict_time"]
