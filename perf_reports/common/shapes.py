"""Shapes as people type them: 8x64, 8,64, (8, 64), Nx64, 100:int32."""

import re
from typing import Any

import te
from te.core import dtypes

_MOST_DIGITS = 18  # of a size that surely fits in int64


def parse_shape(text: str) -> tuple[tuple[Any, ...], str | None]:
    """The shape, with a `te.var` for each name, and the dtype if there is one."""
    body, colon, dtype = (part.strip() for part in text.partition(":"))
    if body[:1] + body[-1:] in ("()", "[]"):
        body = body[1:-1].strip()
    # Only where there is no comma does x separate, so that "batch_max,8" has two sizes.
    items = body.removesuffix(",").split(",") if "," in body else re.split("[x\u00d7]", body)
    shape = tuple(_size(item.strip(), text) for item in items) if body else ()
    try:
        return shape, dtypes.as_dtype(dtype) if colon else None
    except TypeError as error:
        raise ValueError(f"In the shape {text!r}, {error}") from None


def _size(item: str, text: str) -> Any:
    if re.fullmatch(rf"[0-9]{{1,{_MOST_DIGITS}}}", item):
        return int(item)
    if item.isidentifier():
        return te.var(item)
    raise ValueError(f"{text!r} is not a shape. Write one like 8x64, Nx64, 100:int32 or ().")


def format_shape(tensor: te.Tensor) -> str:
    sizes = "x".join(map(str, tensor.shape)) or "()"
    return sizes if tensor.dtype == "float32" else f"{sizes}:{tensor.dtype}"
