"""Expressions: an immutable, interned DAG, so that equal expressions are the same object.

Every expression is total: a load outside its tensor has an unspecified value but no effect, and
integer division by zero gives 0. Passes may therefore evaluate any node early or needlessly.
Reporting an index that leaves its tensor is the separate job of `Check` stages.
"""

from __future__ import annotations

import itertools
import struct
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from te.core import dtypes

next_serial = itertools.count().__next__


@dataclass(frozen=True, eq=False)
class Label:
    """The identity of a loop variable. It outlives changes to the variable's bounds."""

    name: str
    role: str = "index"
    serial: int = field(default_factory=next_serial)


class Node:
    """One operation.

    op      args                          data
    const                                 the value
    size                                  its name
    var     lo, hi                        a Label
    load    the indices                   the Tensor
    reduce  guard, *values, *variables    a Fold
    other   the operands of that primitive
    """

    __slots__ = ("__weakref__", "args", "cache", "data", "dtype", "free", "op")

    op: str
    args: tuple[Node, ...]
    dtype: str
    data: Any
    free: frozenset[Node]  # the variables that it depends on, through their bounds too
    cache: dict[str, Any]  # results of analyses, none of which depends on context

    def __repr__(self) -> str:
        from te.ir.printer import show

        return show(self)


Extent = int | Node

_EXACT_TYPES = {"float64": float, "bool": bool}  # Python values that need no conversion
_NO_VARIABLES: frozenset[Node] = frozenset()
# Keys hold ids, not objects: a recurrence's tensor and its loads form a cycle that must stay
# collectable. A live node keeps alive everything that its key names.
_interned: dict[Any, _Entry] = {}
_interning = threading.RLock()


class _Entry(weakref.ref[Node]):
    """A WeakValueDictionary does the same, but its lookups took a third of `make`."""

    __slots__ = ("key",)
    key: Any


def _forget(entry: _Entry, table: dict[Any, _Entry] = _interned, lock: Any = _interning) -> None:
    with lock:  # the defaults outlive this module's globals at exit
        if table.get(entry.key) is entry:
            del table[entry.key]


def make(op: str, args: tuple[Node, ...], dtype: str, data: Any = None) -> Node:
    """The node with exactly these parts. Most callers want a simplifying constructor instead."""
    if op == "const":
        tag = struct.pack("d", data) if isinstance(data, float) else data
    else:
        tag = id(data) if op == "load" else data
    key = (op, dtype, tag, *map(id, args))
    entry = _interned.get(key)
    if entry is not None and (node := entry()) is not None:
        return node
    node = Node()
    node.op, node.args, node.dtype, node.data, node.cache = op, args, dtype, data, {}
    free = _NO_VARIABLES
    for arg in args:
        if not arg.free <= free:
            free = arg.free if free <= arg.free else free | arg.free
    if op == "var":
        free = free | {node}
    elif op == "reduce":
        free = free.difference(bound_variables(node))
    node.free = free
    fresh = _Entry(node, _forget)
    fresh.key = key
    with _interning:
        entry = _interned.get(key)
        if entry is not None and (rival := entry()) is not None:
            return rival
        _interned[key] = fresh
    return node


def const(value: Any, dtype: str = dtypes.INDEX) -> Node:
    if dtype == dtypes.INDEX and type(value) is int:
        value = (value + 2**63) % 2**64 - 2**63
    elif type(value) is not _EXACT_TYPES.get(dtype):
        with np.errstate(all="ignore"):
            value = np.asarray(value).astype(dtype).item()
    return make("const", (), dtype, value)


TRUE, FALSE = const(True, "bool"), const(False, "bool")
ZERO, ONE = const(0), const(1)


def as_node(extent: Extent) -> Node:
    return extent if isinstance(extent, Node) else const(extent)


def size(name: str) -> Node:
    return make("size", (), dtypes.INDEX, name)


def variable(name: str, lo: Extent, hi: Extent, role: str = "index") -> Node:
    """A new loop variable, which runs from `lo` up to but not including `hi`."""
    return make("var", (as_node(lo), as_node(hi)), dtypes.INDEX, Label(name, role))


def rebound(var: Node, lo: Extent, hi: Extent) -> Node:
    return make("var", (as_node(lo), as_node(hi)), dtypes.INDEX, var.data)


def load(tensor: Any, index: Iterable[Node]) -> Node:
    return make("load", tuple(index), dtypes.computed_as(tensor.dtype), tensor)


def bound_variables(reduction: Node) -> tuple[Node, ...]:
    return reduction.args[1 + reduction.data.arity :]


def is_const(node: Node, value: float) -> bool:
    return node.op == "const" and node.data == value


def in_order(variables: Iterable[Node]) -> list[Node]:
    """Variables in a reproducible order, each after those that its bounds depend on."""
    return sorted(variables, key=lambda var: (len(var.free), var.data.serial))


def walk(roots: Iterable[Node], enter: Callable[[Node], bool] | None = None) -> list[Node]:
    """Each node once, after its arguments. One that `enter` rejects is listed as a leaf."""
    order: list[Node] = []
    seen: set[Node] = set()
    parents: list[tuple[Node, Iterator[Node]]] = []
    pending = iter(roots)
    while True:
        for node in pending:
            if node not in seen:
                seen.add(node)
                if node.args and (enter is None or enter(node)):
                    parents.append((node, pending))
                    pending = iter(node.args)
                    break
                order.append(node)
        else:
            if not parents:
                return order
            node, pending = parents.pop()
            order.append(node)


def analyse(
    root: Node, name: str, rule: Callable[[Node], Any], enter: Callable[[Node], bool] | None = None
) -> Any:
    """`rule(root)`, cached under `name`. Arguments go first, so that rules never recurse deeply."""
    cache = root.cache
    if name in cache:
        return cache[name]
    for arg in root.args:
        if name not in arg.cache:
            break
    else:
        cache[name] = result = rule(root)
        return result
    for node in walk([root], lambda n: name not in n.cache and (enter is None or enter(n))):
        if name not in node.cache:
            node.cache[name] = rule(node)
    return cache[name]


def height(root: Node) -> int:
    """Greater than that of each argument."""

    def rule(node: Node) -> int:
        return 1 + max((int(arg.cache["height"]) for arg in node.args), default=0)

    return int(analyse(root, "height", rule))


def with_args(node: Node, args: tuple[Node, ...]) -> Node:
    return node if args == node.args else make(node.op, args, node.dtype, node.data)


def rewrite(
    roots: Sequence[Node],
    rule: Callable[[Node, tuple[Node, ...]], Node] = with_args,
    stop: Callable[[Node], Node | None] | None = None,
) -> list[Node]:
    """Rebuild from the leaves up with `rule(old node, new arguments)`.

    Where `stop(old node)` returns a node, that is the result and the arguments are not visited.
    """
    done: dict[Node, Node] = {}
    result_of = done.__getitem__
    parents: list[tuple[Node, Iterator[Node]]] = []
    pending = iter(roots)
    while True:
        for node in pending:
            if node in done:
                continue
            if stop is not None and (replacement := stop(node)) is not None:
                done[node] = replacement
            elif node.args:
                parents.append((node, pending))
                pending = iter(node.args)
                break
            else:
                done[node] = rule(node, ())
        else:
            if not parents:
                return list(map(result_of, roots))
            node, pending = parents.pop()
            done[node] = rule(node, tuple(map(result_of, node.args)))


def substitute(roots: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """Replace free variables, all at once, renaming any bound variable that would capture one."""
    values = {var: value for var, value in values.items() if var is not value}
    if not values:
        return list(roots)
    replaced = frozenset(values)
    taken = {var.data for node in (*values, *values.values()) for var in node.free}

    def stop(node: Node) -> Node | None:
        if node.free.isdisjoint(replaced):
            return node
        if node.op == "reduce" and any(var.data in taken for var in bound_variables(node)):
            return substitute([with_fresh_variables(node)], values)[0]
        return values.get(node)

    return rewrite(roots, stop=stop)


def with_fresh_variables(reduction: Node) -> Node:
    args = list(reduction.args)
    for position in range(1 + reduction.data.arity, len(args)):
        old = args[position]
        args = substitute(args, {old: variable(old.data.name, old.args[0], old.args[1])})
    return with_args(reduction, tuple(args))


def loads(roots: Iterable[Node]) -> list[Node]:
    return [node for node in walk(roots) if node.op == "load"]


DATA_OPS = ("load", "load_if", "reduce")  # only loop programs have the masked load


def reads_data(node: Node) -> bool:
    """Whether the value depends on tensor elements, other than through a variable's bounds."""
    known: bool | None = node.cache.get("reads_data")
    if known is not None:
        return known

    def rule(n: Node) -> bool:
        return n.op in DATA_OPS or (
            n.op != "var" and any(arg.cache["reads_data"] for arg in n.args)
        )

    return bool(analyse(node, "reads_data", rule, lambda n: n.op not in ("var", *DATA_OPS)))
