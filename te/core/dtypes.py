"""Element types. A dtype is its NumPy name."""

from typing import Any

import numpy as np

FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
ALL = (*FLOATS, *INTEGERS, "bool")
INDEX = "int64"

ITEM_SIZE = {name: np.dtype(name).itemsize for name in ALL}
LIMITS = {name: (int(np.iinfo(name).min), int(np.iinfo(name).max)) for name in INTEGERS}
LIMITS["bool"] = (0, 1)


def as_dtype(spec: Any) -> str:
    try:
        name = np.dtype(spec).name if spec is not None else None
    except (TypeError, ValueError):
        name = None
    if name not in ALL:
        raise TypeError(f"{spec!r} is not a supported dtype. Use one of: {', '.join(ALL)}.")
    return str(name)


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def computed_as(dtype: str) -> str:
    """float16 is only a storage format: its values are loaded and computed as float32."""
    return "float32" if dtype == "float16" else dtype
