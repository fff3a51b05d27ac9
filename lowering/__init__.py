"""Compile tensors to C, and estimate what they cost."""

from lowering.cost import PerformanceEstimate, estimate_performance, predict_time
from lowering.loops import Program
from lowering.pipeline import lower
from lowering.runtime.compiler import CompileError
from lowering.runtime.kernel import Kernel, build

__all__ = [
    "CompileError",
    "Kernel",
    "PerformanceEstimate",
    "Program",
    "build",
    "estimate_performance",
    "lower",
    "predict_time",
]
