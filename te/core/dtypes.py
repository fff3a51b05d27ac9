"""Element types. A dtype is its NumPy name, and one row of `TABLE` says all else about it."""

import importlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np


class DType(NamedTuple):
    """`kind` is "bool", "int", "uint", "float" or "complex".

    A float with a `computed_as` is only a storage format: the primitive `round_<format>` rounds to
    it, and `tg_to_<format>` and `tg_from_<format>` in csrc/ convert. A complex number is computed
    and stored as two of its `part`.
    """

    kind: str
    bytes: int
    exponent_bits: int = 0
    mantissa_bits: int = 0
    computed_as: str | None = None
    format: str | None = None
    part: str | None = None


TABLE = {
    "float16": DType("float", 2, 5, 10, computed_as="float32", format="half"),
    "bfloat16": DType("float", 2, 8, 7, computed_as="float32", format="bfloat"),
    "float32": DType("float", 4, 8, 23),
    "float64": DType("float", 8, 11, 52),
    "complex64": DType("complex", 8, part="float32"),
    "complex128": DType("complex", 16, part="float64"),
    **{f"{kind}{8 * n}": DType(kind, n) for kind in ("int", "uint") for n in (1, 2, 4, 8)},
    "bool": DType("bool", 1),
}


def _of_kind(*kinds: str) -> tuple[str, ...]:
    return tuple(name for name, row in TABLE.items() if row.kind in kinds)


FLOATS, COMPLEX, INTEGERS = _of_kind("float"), _of_kind("complex"), _of_kind("int", "uint")
ALL = (*FLOATS, *INTEGERS, "bool")  # that stages can hold: the front end splits complex numbers
INDEX = "int64"

FORMATS = {name: row.format for name, row in TABLE.items() if row.format}  # of the narrow floats
ROUNDINGS = {f"round_{format}": name for name, format in FORMATS.items()}  # by their primitive
ITEM_SIZE = {name: row.bytes for name, row in TABLE.items()}
LIMITS = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS}
LIMITS["bool"] = (0, 1)


def teach_numpy(dtype: str) -> None:
    """NumPy learns the name bfloat16 from ml_dtypes, which is slow to import."""
    if dtype == "bfloat16":
        importlib.import_module("ml_dtypes")


def as_dtype(spec: Any) -> str:
    """From a name, or from a dtype of NumPy, PyTorch or JAX."""
    is_torch = type(spec).__module__ == "torch"
    spelling = str(spec).removeprefix("torch.") if is_torch else spec
    if isinstance(spelling, str):
        teach_numpy(spelling)
    try:
        name = np.dtype(spelling).name if spec is not None else None
    except (TypeError, ValueError):
        name = None
    if name not in TABLE:
        raise TypeError(f"{spec!r} is not a supported dtype. Use one of: {', '.join(TABLE)}.")
    return str(name)


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_complex(dtype: str) -> bool:
    return dtype in COMPLEX


def is_inexact(dtype: str) -> bool:
    """Whether it is a float or complex, and so takes a gradient."""
    return dtype in FLOATS or dtype in COMPLEX


def is_narrow_float(dtype: str) -> bool:
    """Whether it is rounded when it is stored, so that it must not hold a running result."""
    return dtype in FORMATS


def computed_as(dtype: str) -> str:
    return TABLE[dtype].computed_as or dtype


def part_of(dtype: str) -> str:
    """The dtype of its real part."""
    return TABLE[dtype].part or dtype


def complex_of(part: str) -> str:
    return "complex64" if computed_as(part) == "float32" else "complex128"


def common_float(floats: Iterable[str]) -> str:
    """The narrowest that holds them all: for float16 and bfloat16 that is float32."""
    distinct = set(floats)
    if len(distinct) == 1:
        return distinct.pop()
    exponent = max(TABLE[name].exponent_bits for name in distinct)
    mantissa = max(TABLE[name].mantissa_bits for name in distinct)
    return next(
        name
        for name in FLOATS
        if TABLE[name].exponent_bits >= exponent and TABLE[name].mantissa_bits >= mantissa
    )
