"""Defining tensors: inputs, constants, `compute` and `scatter`."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from te.core import dtypes
from te.core.nodes import TRUE, ZERO, Node, in_order, is_const, reads_data, size, variable, walk
from te.core.primitives import cast
from te.core.reductions import exact, identity
from te.frontend.local_tensors import LocalTensor, borrowing, outer_indices
from te.index.simplify import simplify
from te.ir.accesses import Access, checks_for, reads_in
from te.ir.complex_tensors import PLANE_SUFFIXES, ComplexTensor, blank
from te.ir.expr import (
    ComplexExpr,
    Expr,
    as_complex,
    as_expr,
    as_guard,
    as_index,
    common_type,
    convert,
    has_complex,
)
from te.ir.graph import attach, is_run_time_size
from te.ir.origins import name_or
from te.ir.scope import is_open
from te.ir.stages import Nest, Write, assign
from te.ir.tensor import Tensor, default_axis_names
from te.transforms.canonicalise import canonicalise_stage
from te.transforms.outline import defining_stages

MAX_RANK = 32


def var(name: str = "n", dtype: Any = "int64") -> Expr:
    """A size that is known at call time. Equal names are one size."""
    if not isinstance(name, str) or not name:
        raise TypeError(f"A size needs a name, such as te.var('n'), but got {name!r}.")
    if dtypes.as_dtype(dtype) not in dtypes.INTEGERS:
        raise TypeError(f"The size {name} is an integer. For a run-time float, use a placeholder.")
    if is_run_time_size(name):
        raise ValueError(f"The name {name!r} is kept for the steps of a loop. Choose another.")
    return Expr(size(name))


def as_shape(shape: Any, name: str) -> tuple[Node, ...]:
    items = tuple(shape) if isinstance(shape, Sequence | np.ndarray) else (shape,)
    if any(item is None or isinstance(item, str) for item in items):
        raise TypeError(
            f"The shape of {name} must be made of integers and sizes, but is {shape!r}. "
            "For a size that is known only at the call, use te.var('n')."
        )
    if len(items) > MAX_RANK:
        raise ValueError(f"{name} has {len(items)} axes, but the limit is {MAX_RANK}.")
    if any(isinstance(item, int) and item >= 2**63 for item in items):
        raise ValueError(f"The shape of {name}, {items}, has a size that does not fit in int64.")
    extents = tuple(simplify(as_index(item, f"A size in the shape of {name}")) for item in items)
    for extent in extents:
        if extent.free or reads_data(extent):
            raise ValueError(
                f"The shape of {name} has `{extent}`, but a shape may use only numbers and sizes "
                "from te.var. Pass it as a Python int (a static argument, under jax.jit), or use "
                "the largest size and guard with te.if_then_else."
            )
        if extent.op == "const" and extent.data < 0:
            raise ValueError(f"The shape of {name}, {extents}, has a negative size.")
    return extents


def placeholder(shape: Any, dtype: Any = "float32", name: str | None = None) -> Tensor:
    """An input."""
    name = name_or(name, "x")
    extents = as_shape(shape, name)
    return blank(name, extents, dtypes.as_dtype("float32" if dtype is None else dtype))


def constant_tensor(value: Any, dtype: Any = None, name: str = "constant") -> Tensor:
    """A list of floats is weak, as a Python float is."""
    if np.ma.is_masked(value):
        raise TypeError("tegrad has no masked arrays. Pass the data and the mask as two arrays.")
    array = np.asarray(value)
    if dtypes.is_complex(kind := dtypes.as_dtype(array.dtype if dtype is None else dtype)):
        is_weak = dtype is None and not isinstance(value, np.ndarray)
        part = None if is_weak else dtypes.part_of(kind)
        values = [x.tolist() if is_weak else x for x in (array.real, array.imag)]
        names = [name + suffix for suffix in PLANE_SUFFIXES]
        return ComplexTensor(name, [*map(constant_tensor, values, [part] * 2, names)])
    if array.dtype.kind == "c":
        raise TypeError(f"Complex numbers cannot be {kind}. Take their real or imaginary part.")
    if dtype is None and array.dtype.kind == "f" and not isinstance(value, np.ndarray):
        narrow, precise = (constant_tensor(array, each, name) for each in ("float32", "float64"))
        return narrow.weaken(precise)
    tensor = Tensor(name, array.shape, kind)
    with np.errstate(over="ignore"):
        tensor.data = np.array(array, tensor.dtype, order="C")
    tensor.data.flags.writeable = False
    return tensor


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether `function` can be called with `count` arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def index_names(function: Callable[..., Any], rank: int, name: str, skip: int = 0) -> list[str]:
    """What `function` calls its indices, which follow `skip` other parameters."""
    if not callable(function):
        raise TypeError(f"{name} needs a function of its indices, but got {function!r:.80}.")
    signature = inspect.signature(function)
    if not accepts(function, rank + skip):
        raise TypeError(
            f"{name} has {rank} axes, so its function must take {rank + skip} arguments, "
            f"but it takes {signature}."
        )
    named = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    named = named[skip : skip + rank]
    return [*named, *default_axis_names(rank)[len(named) :]]


def index_variables(names: Sequence[str], extents: Sequence[Node]) -> tuple[Node, ...]:
    return tuple(variable(name, 0, extent) for name, extent in zip(names, extents, strict=True))


def as_arguments(axes: Sequence[Node]) -> list[Expr]:
    return [Expr(ZERO if is_const(axis.args[1], 1) else axis) for axis in axes]


def check_scope(name: str, roots: Sequence[Node], axes: Sequence[Node]) -> None:
    for stray in in_order({v for root in roots for v in root.free}.difference(axes)):
        if stray.data.role == "reduce":
            compared = [
                node.op
                for node in walk(roots)
                if node.op in ("max", "min") and node.args[1].free == stray.free
            ]
            cure = (
                f"To reduce over it, write te.{compared[0]}(expr, axis={stray})."
                if compared
                else f"Reduce over it, as in te.sum(expr, axis={stray})."
            )
            raise ValueError(f"{name} uses the reduce axis {stray} outside its reduction. {cure}")
        if not is_open(stray):
            raise ValueError(
                f"{name} uses {stray}, an index of another tensor. "
                f"Give {name} an axis of its own for it."
            )


def stored(expr: Expr, dtype: str) -> Node:
    """The node that a write to a tensor of `dtype` takes; storing float16 does the rounding."""
    return convert(expr, dtype)


def _weakened(tensor: Tensor, expr: Expr) -> list[Tensor]:
    """Make the tensor of a weak float weak. Returns its twin, if one is still to be defined."""
    if not expr.weak or not dtypes.is_float(expr.dtype):
        return []
    if tensor.dtype == "float64":
        tensor.weaken(tensor)
        return []
    twin = tensor.like(dtype="float64")
    twin.checks = tensor.weaken(twin).checks
    return [twin]


def compute(
    shape: Any,
    fn: Callable[..., Any] | None = None,
    name: str | None = None,
    tag: str = "",
    attrs: Any = None,
    *,
    fcompute: Callable[..., Any] | None = None,
) -> Any:
    """The tensor with `out[i...] = fn(i...)`, or a tuple of them if `fn` returns a tuple.

    `fcompute` is TVM's name for `fn`. Its `tag` and `attrs` are accepted and have no effect.
    """
    name, function = name_or(name, "t"), fcompute if fn is None else fn
    if function is None:
        raise TypeError(
            f"{name} needs a function of its indices: te.compute(shape, lambda i: ...)."
        )
    extents = as_shape(shape, name)
    names = index_names(function, len(extents), name)
    axes = index_variables(names, extents)
    with borrowing() as borrowed:
        result = function(*as_arguments(axes))
        several = isinstance(result, tuple | list)
        items = list(result) if several else [result]
        if any(item is None for item in items):
            raise TypeError(f"The function of {name} returned None. It must return an element.")
        exprs = list(map(as_expr, items))
    labels = [f"{name}{position}" for position in range(len(exprs))] if several else [name]
    outer = {index for expr in exprs for index in outer_indices(expr, axes)}
    tensors: Sequence[Tensor]
    if outer and outer <= borrowed:
        tensors = [LocalTensor(label, axes, x) for label, x in zip(labels, exprs, strict=True)]
    else:
        tensors = _define(labels, exprs, axes)
    return tuple(tensors) if several else tensors[0]


def _define(labels: Sequence[str], exprs: Sequence[Expr], axes: tuple[Node, ...]) -> list[Tensor]:
    """Tensors that one nest computes together."""
    extents, names = [axis.args[1] for axis in axes], [axis.data.name for axis in axes]
    writes, twins = [], []
    real_values = [
        (label + suffix, part, dtypes.part_of(whole.stored_dtype))
        for label, whole in zip(labels, exprs, strict=True)
        for suffix, part in zip(
            PLANE_SUFFIXES if has_complex([whole]) else [""], whole.parts, strict=True
        )
    ]
    for label, expr, dtype in real_values:
        tensor = Tensor(label, extents, dtype, names)
        value = stored(expr, tensor.dtype)
        check_scope(tensor.name, [value], axes)
        tensor.checks = checks_for(tensor.name, list(reads_in([(value, TRUE)], axes)))
        writes.append(Write(tensor, axes, axes, value))
        twins += [Write(twin, axes, axes, expr.node) for twin in _weakened(tensor, expr)]
    for group in filter(None, (writes, twins)):
        attach(defining_stages(Nest(tuple(group))))
    made = (write.tensor for write in writes)
    return [
        ComplexTensor(label, [next(made), next(made)]) if has_complex([expr]) else next(made)
        for label, expr in zip(labels, exprs, strict=True)
    ]


def scatter(
    shape: Any,
    domain: Any,
    fn: Callable[..., Any],
    combine: str = "sum",
    init: Any = None,
    name: str | None = None,
) -> Tensor:
    """For each point of `domain`, combine a value into one element of a new tensor.

    `fn` gives `(index_tuple, value)` or `(index_tuple, value, where)`. `combine` is "sum", "max"
    or "min". Elements start at `init`: a number or a tensor, by default the identity.
    """
    name = name_or(name, "t")
    if combine not in ("sum", "max", "min"):
        raise ValueError(f"{name} cannot combine by {combine!r}. Use 'sum', 'max' or 'min'.")
    extents, points = as_shape(shape, name), as_shape(domain, f"the domain of {name}")
    axes = index_variables(index_names(fn, len(points), f"The domain of {name}"), points)
    result = fn(*as_arguments(axes))
    if not isinstance(result, tuple | list) or len(result) not in (2, 3):
        raise TypeError(
            f"The function of {name} must return (index, value) or (index, value, where)."
        )
    place = result[0] if isinstance(result[0], tuple | list) else (result[0],)
    if len(place) != len(extents):
        raise IndexError(f"{name} has {len(extents)} axes, but is written at {len(place)} indices.")
    index = tuple(as_index(item, f"An index of {name}") for item in place)
    value, guard = as_expr(result[1]), as_guard(result[2] if result[2:] else None)
    check_scope(name, [*index, *value.nodes, guard], axes)
    if isinstance(init, np.ndarray | list | tuple) and np.ndim(init):
        init = constant_tensor(init)
    is_complex = has_complex([value]) or isinstance(init, ComplexTensor | ComplexExpr | complex)
    if not is_complex:
        return _scatter(name, extents, axes, index, value, guard, combine, init)
    if combine != "sum":
        raise TypeError(f"{name} is complex, so it has no order to combine by {combine!r}.")
    starts = [None, None] if init is None else [init.real, init.imag]
    (value,) = as_complex([value])
    kinds = [
        _scatter_dtype(part, start, combine)
        for part, start in zip(value.parts, starts, strict=True)
    ]
    value = value.astype(dtypes.complex_of(dtypes.common_float(kinds)))
    planes = [
        _scatter(name + suffix, extents, axes, index, part, guard, combine, start)
        for suffix, part, start in zip(PLANE_SUFFIXES, value.parts, starts, strict=True)
    ]
    return ComplexTensor(name, planes)


def _scatter(
    name: str,
    extents: tuple[Node, ...],
    axes: tuple[Node, ...],
    index: tuple[Node, ...],
    value: Expr,
    guard: Node,
    combine: str,
    init: Any,
) -> Tensor:
    tensor = Tensor(name, extents, _scatter_dtype(value, init, combine))
    start = assign(tensor, lambda at: _start(tensor, at, combine, init))
    node = stored(value, tensor.dtype)
    if combine != "sum":
        node = exact(cast(node, tensor.dtype))
    roots = [(guard, TRUE), *((part, guard) for part in (*index, node))]
    accesses = [*reads_in(roots, axes), Access(tensor, index, axes, guard, "writes")]
    accesses += reads_in([(start.writes[0].value, TRUE)], start.shared_loops)
    tensor.checks = checks_for(name, accesses)
    attach(
        [
            *canonicalise_stage(start),
            *defining_stages(Nest((Write(tensor, axes, index, node, guard, combine),))),
        ]
    )
    return tensor


def init_element(init: Any, index: Sequence[Node], shape: Sequence[Node], name: str) -> Expr:
    """The element at `index` of a number, or of a tensor that must have `shape`."""
    if isinstance(init, np.ndarray | list) and np.ndim(init):
        init = constant_tensor(init)
    if not isinstance(init, Tensor) or not init.ndim:
        return as_expr(init)
    if init.extents != tuple(shape):
        raise ValueError(
            f"The init of {name} must be a number or have shape {tuple(shape)}, "
            f"but {init.name} has shape {init.shape}."
        )
    element: Expr = init[tuple(map(Expr, index))]
    return element


def is_whole_number(init: Any) -> bool:
    """Whether `init` is a Python number, such as 0.0, that need not make integers floats."""
    return type(init) in (int, float) and abs(init) < 2**63 and float(init).is_integer()


def _scatter_dtype(value: Expr, init: Any, combine: str) -> str:
    if combine == "sum" and not dtypes.is_float(value.dtype) and value.dtype != "uint64":
        value = value.astype("int64")
    if init is None or (is_whole_number(init) and value.dtype != "bool"):
        return value.stored_dtype
    start = Expr(ZERO, init.dtype) if isinstance(init, Tensor) else as_expr(init)
    return Expr(value.node, *common_type([value, start])).stored_dtype


def _start(tensor: Tensor, index: tuple[Node, ...], combine: str, init: Any) -> Node:
    if init is None:
        return identity(combine, tensor.dtype)
    value = stored(init_element(init, index, tensor.extents, tensor.name), tensor.dtype)
    check_scope(tensor.name, [value], index)
    return value if combine == "sum" else exact(cast(value, tensor.dtype))
