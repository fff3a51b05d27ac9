"""Compile tensors to C, and estimate what they cost."""

from typing import TYPE_CHECKING

from lowering.ir.loops import Program
from lowering.pipeline import lower
from lowering.runtime.compiler import CompileError
from lowering.runtime.kernel import Kernel, build
from te.lazy import on_first_use

if TYPE_CHECKING:
    from lowering.cost import PerformanceEstimate, estimate_performance, predict_time
else:
    __getattr__ = on_first_use(
        globals(),
        dict.fromkeys(
            ("PerformanceEstimate", "estimate_performance", "predict_time"), "lowering.cost"
        ),
    )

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
