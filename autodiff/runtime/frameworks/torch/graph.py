"""A PyTorch program as a list of pure ATen calls."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

aten = torch.ops.aten
Size = Any  # an int, or a torch.SymInt

# These read the shape, the strides and the dtype of their first argument, and none of its elements.
_LIKE = frozenset(
    f"aten::{name}"
    for kind in ("empty", "zeros", "ones", "full", "rand", "randn", "randint", "empty_strided")
    for name in (f"{kind}_like", f"new_{kind}")
)
_VIEWS = {aten.lift_fresh.default: False, aten._unsafe_view.default: True}  # despite their schemas


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor: an input, a constant, or a result of `call`."""

    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    dtype: torch.dtype
    requires_grad: bool = False
    call: Call | None = None
    constant: torch.Tensor | None = None
    is_dense: bool = True  # as against sparse, or on another device

    @property
    def base(self) -> Value:
        """The value whose memory this one shares."""
        value = self
        while value.call is not None and value.call.is_view:
            value = value.call.operands[0]
        return value


@dataclasses.dataclass(eq=False)
class Call:
    """`op(*args, **kwargs)`, with a `Value` for each tensor."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    origin: Origin
    records_grad: bool  # False under `no_grad`
    results: Sequence[Value | None] = ()
    is_single: bool = True  # whether it returns a tensor, and not a sequence
    body: Graph | None = None  # PyTorch's decomposition, for an operator that has no rule

    def __post_init__(self) -> None:
        self.is_like: bool = self.op._schema.name in _LIKE
        self.is_view: bool = _VIEWS.get(self.op, self.op.is_view)
        self.is_random = torch.Tag.nondeterministic_seeded in self.op.tags
        if self.op is aten._scaled_dot_product_flash_attention_for_cpu.default:
            self.is_random = False  # it refuses dropout
        self.operands = list(dict.fromkeys(values_in((self.args[self.is_like :], self.kwargs))))

    @property
    def name(self) -> str:
        return str(self.op.overloadpacket)

    @property
    def values(self) -> list[Value]:
        return [value for value in self.results if value is not None]


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where the user made a call."""

    function: str = ""  # of PyTorch's, as in "torch.nn.functional.gelu"
    line: str = ""
    module: str = ""  # its path in the model
    custom: str = ""  # the `autograd.Function` whose forward pass it is in


@dataclasses.dataclass
class Graph:
    calls: list[Call]
    results: Sequence[Value | None]


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `change` applied to all in it that is no tuple, list or dict."""
    kind = type(tree)
    if kind is tuple or kind is list:
        return kind([mapped(change, item) for item in tree])
    if kind is dict:
        return {key: mapped(change, item) for key, item in tree.items()}
    return change(tree)


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, tuple | list | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(item)
    else:
        yield tree


def values_in(tree: Any) -> list[Value]:
    return [leaf for leaf in leaves(tree) if isinstance(leaf, Value)]


def needed_calls(
    calls: Sequence[Call], results: Iterable[Value], keep: Callable[[Call], bool] = lambda _: False
) -> tuple[list[Call], set[Value]]:
    """The calls that `results` need or that `keep` chooses, and all the values that are read."""
    used, kept = set(results), []
    for call in reversed(calls):
        if keep(call) or not used.isdisjoint(call.values):
            kept.append(call)
            used.update(call.operands)
    return kept[::-1], used


def signature(call: Call) -> str:
    """Equal for calls that differ only in the tensors that they are given."""

    def described(leaf: Any) -> Any:
        return (leaf.shape, leaf.dtype, leaf.is_dense) if isinstance(leaf, Value) else leaf

    arguments = mapped(described, (call.args, call.kwargs))
    return f"{call.op} {arguments} {[value.dtype for value in call.values]}"
