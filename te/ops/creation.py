"""Filled tensors, ranges and copies."""

import math
import numbers
from typing import Any

import te
from te.core import dtypes
from te.frontend.broadcasting import broadcast_read
from te.frontend.define import as_shape
from te.ir.expr import Expr, Scalar, as_expr, convert
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_extent,
    as_fixed_float,
    as_integer,
    as_number,
    as_tensor,
    operator,
    require_choice,
    strong_floats,
)
from te.ops.arithmetic import Operand
from te.ops.indexing import Size, as_size, ceil_div, compute, greatest
from te.ops.shapes import require_broadcastable


def _filled(name: str, shape: Any, value: Operand, dtype: Any) -> Tensor:
    shape = [as_size(Expr(extent)) for extent in as_shape(shape, name)]
    if not isinstance(value, Expr | Scalar):
        value = as_tensor(value, f"The fill_value of {name}")
        require_broadcastable(value, shape)

    def element(*index: Any) -> Expr:
        number = broadcast_read(value, index) if isinstance(value, Tensor) else as_expr(value)
        if dtype is None:
            return number
        if number.dtype in dtypes.INTEGERS and dtypes.as_dtype(dtype) in dtypes.INTEGERS:
            convert(number, dtypes.as_dtype(dtype))  # refuses a number that does not fit
        return number.astype(dtype)

    return compute(shape, element, name)


@operator
def full(shape: Any, fill_value: Operand, dtype: Any = None) -> Tensor:
    """A tensor filled with a number, or with a tensor that broadcasts to it."""
    return _filled("full", shape, fill_value, dtype)


@operator
def zeros(shape: Any, dtype: Any = "float32") -> Tensor:
    """A tensor of zeros."""
    return _filled("zeros", shape, 0.0, dtype)


@operator
def ones(shape: Any, dtype: Any = "float32") -> Tensor:
    """A tensor of ones."""
    return _filled("ones", shape, 1.0, dtype)


@operator
def full_like(x: Tensor, fill_value: Operand, dtype: Any = None) -> Tensor:
    """`full`, with the shape of x and by default its dtype."""
    return _filled("full", x.shape, fill_value, x.dtype if dtype is None else dtype)


@operator
def zeros_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Zeros, with the shape of x and by default its dtype."""
    return zeros(x.shape, x.dtype if dtype is None else dtype)


@operator
def ones_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Ones, with the shape of x and by default its dtype."""
    return ones(x.shape, x.dtype if dtype is None else dtype)


def _is_whole(value: Any) -> bool:
    return isinstance(value, numbers.Integral) or (
        isinstance(value, Expr) and value.dtype in dtypes.INTEGERS
    )


@operator
def arange(start: Any, end: Any = None, step: Any = 1, *, dtype: Any = None) -> Tensor:
    """From `start`, or from 0, in steps, up to but not including `end`. Integers may be sizes."""
    start, end = (0, start) if end is None else (start, end)
    start, end, step = (int(v) if isinstance(v, bool) else v for v in (start, end, step))
    if all(map(_is_whole, (start, end, step))):
        start, end, step = as_size(start), as_size(end), as_integer(step, "The step of arange")
        direction = 1 if step > 0 else -1
        count = ceil_div(direction * (end - start), abs(step)) if step else math.inf
    else:
        start, end, step = (
            as_fixed_float(v, "A bound or step of arange") for v in (start, end, step)
        )
        count = (end - start) / step if step else math.inf
    if isinstance(count, float) and not math.isfinite(count):
        raise ValueError(f"arange from {start} to {end} in steps of {step} has no end.")
    count = greatest(math.ceil(count) if isinstance(count, float) else count, 0)
    kind = "int64" if dtype is None and _is_whole(step) else dtype
    return compute([count], lambda i: _in_dtype(start + i * step, kind), "arange")


def _in_dtype(value: Expr, dtype: Any) -> Expr:
    return value if dtype is None else value.astype(dtype)


@operator
def linspace(start: Any, end: Any, steps: Size, *, dtype: Any = None) -> Tensor:
    """`steps` evenly spaced numbers, from `start` to `end` exactly. Those may be rank-0 tensors."""
    first, last = (as_number(bound, "A bound of linspace") for bound in (start, end))
    count = as_extent(steps, "The steps of linspace")
    if dtype is None and (given := strong_floats([start, end])):
        dtype = max(given)
    step = (last - first) / greatest(count - 1, 1)

    def element(i: Any) -> Expr:
        value = te.if_then_else(2 * i < count, first + i * step, last - (count - 1 - i) * step)
        return _in_dtype(value, dtype)

    return compute([count], element, "linspace")


@operator
def copy(x: Tensor) -> Tensor:
    """A new tensor with the elements of x."""
    return compute(x.shape, lambda *i: x[i], "copy")


@operator
def device_copy(x: Tensor, src_device: str = "cpu", dst_device: str = "cpu") -> Tensor:
    """A copy between devices, of which there is only "cpu"."""
    for device in (src_device, dst_device):
        require_choice(device, "A device of device_copy", ["cpu"])
    return copy(x)


@operator
def on_device(x: Tensor, device: str = "cpu") -> Tensor:
    """x, marked to be computed on a device, of which there is only "cpu"."""
    require_choice(device, "The device of on_device", ["cpu"])
    return copy(x)
