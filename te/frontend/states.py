"""The states of a loop, in the tuples, lists and dicts that the user keeps them in."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from te.frontend.define import accepts, compute, constant_tensor
from te.ir.complex_tensors import PLANE_SUFFIXES, ComplexTensor, join_planes, planes_of
from te.ir.expr import Expr, Scalar
from te.ir.tensor import Tensor, as_tensors


class States:
    """`init` gives the structure, and `starts` are its leaves. Errors name the loop by `title`.

    A complex leaf is two of the tensors that a loop carries.
    """

    def __init__(self, init: Any, title: str) -> None:
        self.title, self._init = title, init
        self._wholes = self._leaves(init, f"The initial states of {title}")
        self.starts = [plane for whole in self._wholes for plane in planes_of(whole)]
        if not self.starts:
            raise ValueError(f"{title} needs at least one state.")

    def names(self, stem: str) -> list[str]:
        def keys(tree: Any, key: Any) -> Iterator[Any]:
            if not _is_container(tree):
                yield key
                return
            labels = tree if isinstance(tree, dict) else getattr(tree, "_fields", [key] * len(tree))
            for label, child in zip(labels, _children(tree), strict=True):
                yield from keys(child, label)

        found = list(keys(self._init, None))
        numbers = range(len(found)) if len(found) > 1 else [""]
        names = (f"{stem}{n}" if k is None else str(k) for k, n in zip(found, numbers, strict=True))
        return [
            name + suffix
            for name, whole in zip(names, self._wholes, strict=True)
            for suffix in (PLANE_SUFFIXES if isinstance(whole, ComplexTensor) else [""])
        ]

    def flatten(self, tree: Any, role: str) -> list[Tensor]:
        tensors: list[Tensor] = []
        for start, leaf in zip(self._wholes, self._leaves(tree, role), strict=True):
            if isinstance(leaf, ComplexTensor) and not isinstance(start, ComplexTensor):
                raise TypeError(
                    f"A state of {self.title} starts as {start} but its next value is {leaf}. "
                    f"Start it as a complex number, or convert it with .astype({leaf.dtype!r})."
                )
            is_narrower = isinstance(start, ComplexTensor) and not isinstance(leaf, ComplexTensor)
            tensors += planes_of(leaf + 0j if is_narrower else leaf)
        return tensors

    def _leaves(self, tree: Any, role: str) -> list[Tensor]:
        """An array stands for a constant tensor, and an element for a tensor of rank 0."""

        def leaves(like: Any, found: Any) -> list[Any]:
            if not _is_container(like):
                alone = isinstance(found, list | tuple) and len(found) == 1
                self._require(alone or not _is_container(found), like, found)
                return list(found) if alone else [found]
            if isinstance(like, dict):
                self._require(isinstance(found, dict) and found.keys() == like.keys(), like, found)
                parts = [found[key] for key in like]
            else:
                parts = [*found] if isinstance(found, list | tuple) else [found]
                self._require(len(parts) == len(like), like, found)
            pairs = zip(_children(like), parts, strict=True)
            return [leaf for child, part in pairs for leaf in leaves(child, part)]

        return as_tensors([*map(_as_state, leaves(self._init, tree))], role, may_be_complex=True)

    def _require(self, is_alike: bool, like: Any, found: Any) -> None:
        if not is_alike:
            expected, actual = _described(like), _described(found).removesuffix(" states")
            raise ValueError(f"{self.title} has {expected}, but its body returned {actual}.")

    def unflatten(self, tensors: Sequence[Any]) -> Any:
        remaining = iter(join_planes(tensors, self._wholes))

        def rebuilt(like: Any) -> Any:
            if not _is_container(like):
                return next(remaining)
            parts = [rebuilt(child) for child in _children(like)]
            if isinstance(like, dict):
                return dict(zip(like, parts, strict=True))
            return type(like)(*parts) if hasattr(like, "_fields") else tuple(parts)

        return rebuilt(self._init)

    def call(self, function: Any, role: str, tensors: Sequence[Tensor], *step: Expr) -> Any:
        """A function takes the states one by one, by name if they are a dict, or all as one."""
        if not callable(function):
            raise TypeError(f"The {role} of {self.title} must be a function, not {function!r:.60}.")
        tree = self.unflatten(tensors)
        if isinstance(tree, tuple) and accepts(function, len(step) + len(tree)):
            return function(*step, *tree)
        if isinstance(tree, dict) and _accepts_names(function, len(step), tree):
            return function(*step, **tree)
        if accepts(function, len(step) + 1):
            return function(*step, tree)
        count = len(tree) if _is_container(tree) else 1
        raise TypeError(
            f"{self.title} has {count} states, so its {role} must be a function of "
            f"{len(step) + count} arguments: {'the step, then ' if step else ''}each state."
        )


def _is_container(tree: Any) -> bool:
    return isinstance(tree, list | tuple | dict)


def _children(tree: Any) -> list[Any]:
    return list(tree.values() if isinstance(tree, dict) else tree)


def _described(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"the states {', '.join(map(repr, tree))}"
    return f"{len(tree) if _is_container(tree) else 1} states"


def _as_state(item: Any) -> Any:
    if isinstance(item, Expr | Scalar):
        return compute((), lambda: item, "element")
    return constant_tensor(item) if isinstance(item, np.ndarray) else item


def _accepts_names(function: Callable[..., Any], count: int, names: dict[Any, Any]) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **names)
    except TypeError:
        return False
    return True
