"""Operators that work element by element."""

import math
from typing import Any

import numpy as np

import te
from perf_reports.cases import Case, Input
from perf_reports.catalogue import references
from perf_reports.catalogue.rows import (
    INTEGER_RESULT,
    INTEGERS_ONLY,
    NEAR_ZERO,
    POSITIVE,
    SMALL,
    STEPS,
    WITH_TIES,
    X,
    indices,
    row,
)
from te import Tensor, ops

COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
WITHIN_ONE = (-0.9, 0.9)
NOT_ALL_FINITE = np.array([0, 1.5, np.inf, -np.inf, np.nan])


def _on_complex(name: str) -> Case:
    def ours(real: Tensor, imag: Tensor) -> Any:
        y = getattr(ops, name)(te.complex(real, imag))
        return (y.real, y.imag) if name == "conj" else y

    def reference(real: Any, imag: Any) -> Any:
        y = getattr(np, name)(real + 1j * imag)
        return (y.real, y.imag) if name == "conj" else y

    return row(name, X, X, call=ours, like=reference, comment="Of real + 1j * imag.")


ARITHMETIC = [
    *(row(name, X, SMALL) for name in ("add", "subtract", "multiply")),
    *(row(name, X, Input(SMALL, in_range=(1, 5))) for name in ("divide", "mod")),
    row("negative", X),
    row("abs", X),
    row("power", Input(X, in_range=POSITIVE), Input(SMALL, in_range=NEAR_ZERO)),
    row("maximum", X, SMALL),
    row("minimum", X, SMALL),
    *(
        row(name, Input(X, "int32"), indices(SMALL, 8), comment=INTEGERS_ONLY)
        for name in ("right_shift", "left_shift")
    ),
    *(row(name, *WITH_TIES, comment=INTEGER_RESULT) for name in COMPARISONS),
    row("where", Input(X, "bool"), X, SMALL),
    row("clip", X, a_min=-3, a_max=5),
    *(row(name, X, comment=STEPS) for name in ("floor", "ceil", "trunc")),
    row("round", X, comment=STEPS),
    row("sign", X, comment=STEPS),
    *(
        row(name, Input(values=NOT_ALL_FINITE, fixed=True), comment=INTEGER_RESULT)
        for name in ("isnan", "isinf", "isfinite")
    ),
    row("cast", X, like=lambda x, dtype: x.astype(dtype), dtype="float64"),
    *map(_on_complex, ("real", "imag", "conj", "angle")),
]

MATH = [
    row("exp", X),
    *(row(name, X) for name in ("exp2", "expm1")),
    row("log", X, in_range=POSITIVE),
    *(row(name, X, in_range=POSITIVE) for name in ("log2", "log10", "log1p")),
    row("logaddexp", X, SMALL),
    row("sqrt", X, in_range=POSITIVE),
    row("rsqrt", X, like=lambda x: x**-0.5, in_range=POSITIVE),
    row("hypot", X, SMALL),
    *(row(name, X) for name in ("sin", "cos", "atan", "sinh", "cosh", "asinh")),
    *(row(name, X, in_range=WITHIN_ONE) for name in ("tan", "asin", "acos", "atanh")),
    row("atan2", X, SMALL),
    row("acosh", X, in_range=(1.1, 10)),
    row("tanh", X, in_range=(-5, 5)),
    row("sigmoid", X, like=lambda x: 1 / (1 + np.exp(-x))),
    *(
        row(name, X, like=np.vectorize(getattr(math, name)), in_range=NEAR_ZERO)
        for name in ("erf", "erfc")
    ),
    row("erfinv", X, like=references.erfinv, in_range=WITHIN_ONE),
    row("lgamma", X, like=np.vectorize(math.lgamma), in_range=POSITIVE),
    row("digamma", X, like=references.digamma, in_range=POSITIVE),
]

ACTIVATIONS = [
    row("relu", X, like=lambda x: np.maximum(x, 0)),
    row("relu_grad", X, X, like=lambda dy, x: dy * (x > 0)),
    row("leaky_relu", X, like=lambda x: np.where(x > 0, x, 0.01 * x)),
    row("prelu", X, (3,), like=lambda x, slope: np.where(x > 0, x, slope[:, None, None] * x)),
    row("relu6", X, like=lambda x: x.clip(0, 6)),
    row("elu", X, like=references.elu, alpha=0.5),
    row("celu", X, like=lambda x, alpha: alpha * references.elu(x / alpha, 1), alpha=2.0),
    row("selu", X, like=lambda x: 1.0507009873554805 * references.elu(x, 1.6732632423543772)),
    row("gelu", X, like=lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2, in_range=(-4, 4)),
    row("silu", X, like=lambda x: x / (1 + np.exp(-x))),
    row("mish", X, like=lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    row("glu", X, like=lambda x, axis: x[:, :, :2] / (1 + np.exp(-x[:, :, 2:])), axis=2),
    row("softplus", X, like=lambda x: np.log1p(np.exp(x))),
    row("logsigmoid", X, like=lambda x: -np.log1p(np.exp(-x))),
    row("softsign", X, like=lambda x: x / (1 + abs(x))),
    row("hardtanh", X, like=lambda x: x.clip(-1, 1), in_range=NEAR_ZERO),
    row("hardsigmoid", X, like=lambda x: (x / 6 + 0.5).clip(0, 1)),
    row("hardswish", X, like=lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    row("softmax", X, like=lambda x: np.exp(references.log_softmax(x)), in_range=NEAR_ZERO),
    row("log_softmax", X, like=references.log_softmax),
    row("dropout", X, like=references.dropout, rate=0.25, seed=7),
]
