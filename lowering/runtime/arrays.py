"""Between arrays as users have them and the dense, aligned, native-order buffers that C takes."""

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lowering.ir.signature import Buffer
from lowering.target import LINE_BYTES
from te.core.dtypes import ITEM_SIZE, is_complex, is_float
from te.ir.tensor import Tensor

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]

LEAST_ALIGNED_BYTES = 2**14  # aligning a smaller result takes longer than it saves
_MAX_OVERLAP_CANDIDATES = 10**7


def as_input(value: Any, tensor: Buffer) -> Array:
    """`value` as an array of the placeholder's dtype, in whatever layout it has."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{tensor.name} got a value that is not an array: {error}") from None
    if array is not value and _has_masked_elements(value, array.ndim):
        raise ValueError(
            f"{tensor.name} got a masked array, and a kernel would read its masked elements. "
            "Pass .filled(value), and the mask as another input if it is needed."
        )
    if isinstance(value, int | float | complex | np.generic | list | tuple | range):
        return _cast(array, tensor)
    if not _has_dtype(array, tensor):
        got = f"an array of {array.dtype.name}" if array.dtype.kind != "O" else f"{value!r:.80}"
        raise TypeError(
            f"{tensor.name} is {tensor.dtype}, but got {got}. Pass an array of {tensor.dtype}, "
            f"as made by .astype({tensor.dtype!r}), or change the placeholder's dtype."
        )
    return array


def _has_masked_elements(value: Any, depth: int) -> bool:
    """`numpy.asarray` drops masks, those of arrays in lists too."""
    if isinstance(value, list | tuple):
        return depth > 0 and any(_has_masked_elements(item, depth - 1) for item in value)
    return hasattr(value, "mask") and np.ma.isMaskedArray(value) and bool(np.any(value.mask))


def _has_dtype(array: Array, tensor: Buffer) -> bool:
    """In either byte order. NumPy takes microseconds to find a name, so that comes second."""
    return bool(array.dtype == tensor.dtype or array.dtype.name == tensor.dtype)


def _cast(numbers: Array, tensor: Buffer) -> Array:
    kinds = "biufc" if is_complex(tensor.dtype) else "biuf"
    if numbers.dtype.kind not in kinds and not is_float(numbers.dtype.name):
        raise TypeError(f"{tensor.name} is {tensor.dtype}, but got {numbers.tolist()!r:.80}.")
    with np.errstate(all="ignore"):
        array = numbers.astype(tensor.dtype)
    if array.dtype.kind in "iu" and (changed := numbers[array != numbers]).size:
        raise ValueError(f"{tensor.name} is {tensor.dtype}, which cannot hold {changed[0]}.")
    return array


def is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def as_buffer(array: Array) -> Array:
    """`array` itself if C can read it, and otherwise a copy that C can."""
    return array if is_dense(array) else np.array(array, array.dtype.name, order="C")


def require_addressable(tensor: Tensor, shape: Shape) -> None:
    if math.prod(max(extent, 1) for extent in shape) * ITEM_SIZE[tensor.dtype] > sys.maxsize // 2:
        raise MemoryError(
            f"{tensor.name} would have shape {shape} of {tensor.dtype}, "
            "which is more than memory can address. Use smaller sizes."
        )


def aligned_empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """`numpy.empty`, starting on a cache line, so that no vector store straddles two."""
    block = np.empty(math.prod(shape) * dtype.itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, block, -block.ctypes.data % LINE_BYTES)


def as_targets(
    out: Any,
    results: Sequence[tuple[Buffer, Shape]],
    inputs: Sequence[tuple[Buffer, Array]],
) -> list[Array | None]:
    """The arrays of `out`, one or None for each result, once they are known to be usable."""
    targets = list(out) if isinstance(out, tuple | list) else [out]
    if len(targets) != len(results):
        raise ValueError(
            f"out must have one array, or None, for each of the kernel's {len(results)} outputs, "
            f"but has {len(targets)}."
        )
    given = []
    for target, (tensor, shape) in zip(targets, results, strict=True):
        if target is not None:
            given.append((f"the out array for {tensor.name}", target))
            _require_fit(target, tensor, shape)
    read = [(f"the input {tensor.name}", array) for tensor, array in inputs]
    pairs = itertools.chain(itertools.product(given, read), itertools.combinations(given, 2))
    for (first, one), (second, other) in pairs:
        if _overlap(one, other):
            raise ValueError(f"Memory is shared by {first} and {second}. Pass a separate array.")
    return targets


def _require_fit(target: Any, tensor: Buffer, shape: Shape) -> None:
    what = f"The out array for {tensor.name}"
    if not isinstance(target, np.ndarray):
        raise TypeError(f"{what} must be a NumPy array, but is a {type(target).__name__}.")
    if not _has_dtype(target, tensor):
        raise TypeError(f"{what} must be {tensor.dtype}, but is {target.dtype.name}.")
    if target.shape != shape:
        raise ValueError(f"{what} must have shape {shape}, but has shape {target.shape}.")
    if _has_masked_elements(target, 0):
        raise ValueError(f"{what} has masked elements, which would hide results. Pass its .data.")
    if not target.flags.writeable:
        raise ValueError(f"{what} is read-only. Pass a writable one.")
    if not target.flags.c_contiguous and _overlaps_itself(np.asarray(target)):
        raise ValueError(f"{what} has elements that share memory. Pass an ordinary array.")


def _overlaps_itself(array: Array) -> bool:
    """Two elements that collide first differ on some axis; shift them so that one is at 0 there."""
    blocks = (array[(0,) * axis] for axis in range(array.ndim))
    return any(_overlap(block[:1], block[1:]) for block in blocks)


def _overlap(one: Array, other: Array) -> bool:
    try:
        return np.shares_memory(one, other, max_work=_MAX_OVERLAP_CANDIDATES)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
