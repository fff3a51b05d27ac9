"""Filled tensors and copies."""

from typing import Any

from te.core import dtypes
from te.frontend.broadcasting import broadcast_read
from te.frontend.define import as_shape
from te.ir.expr import Expr, Scalar, as_expr, convert
from te.ir.tensor import Tensor
from te.ops.arguments import as_tensor, operator, require_choice
from te.ops.arithmetic import Operand
from te.ops.indexing import as_size, compute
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
