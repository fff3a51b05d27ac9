"""Complex tensors, which are real ones to every pass.

    z[i]: complex64 = a[i] * w[i]      is      z_re[i] = a[i] * w_re[i];  z_im[i] = a[i] * w_im[i]

Inside a graph the two parts are separate `planes`, which vectorise well. An input or an output is
one tensor of `pairs`, with a last axis of 2, which is how every library lays complex arrays out.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from te.core import dtypes
from te.core.nodes import ONE, ZERO, Node, const, load
from te.core.primitives import apply
from te.ir import serialise
from te.ir.expr import ComplexExpr, Expr
from te.ir.graph import attach
from te.ir.stages import assign
from te.ir.tensor import Tensor, as_tensors

PLANE_SUFFIXES = ("_re", "_im")


class ComplexTensor(Tensor):
    def __init__(self, name: str, planes: Sequence[Tensor], pairs: Tensor | None = None) -> None:
        """With `pairs`, the planes are views of that."""
        real, imag = planes
        super().__init__(name, real.extents, dtypes.complex_of(real.dtype), real.axis_names)
        self.planes, self.pairs = (real, imag), pairs

    @property
    def is_placeholder(self) -> bool:
        return self.pairs is not None and self.pairs.is_placeholder

    def like(self, name: str | None = None, dtype: str | None = None) -> Tensor:
        return blank(name or self.name, self.extents, dtype or self.dtype)

    def _element(self, index: list[Node]) -> Expr:
        return ComplexExpr(*(plane._element(index) for plane in self.planes))

    def _refuse(self) -> NoReturn:
        raise TypeError(
            f"{self.name} is {self.dtype}, but is used where only real tensors can be. "
            "Take it apart with te.real and te.imag."
        )

    stages = property(_refuse, lambda self, _: None)

    def _repr_latex_(self) -> str:
        return to_pairs(self)._repr_latex_()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.pairs is not None:
            return from_pairs, (self.pairs,)
        return _restore, (self.name, *serialise.with_placeholders(self.planes))


def _restore(name: str, tables: serialise.Tables, inputs: Sequence[Tensor]) -> Tensor:
    return ComplexTensor(name, serialise.load(tables, inputs))


def blank(name: str, extents: Sequence[Node], dtype: str) -> Tensor:
    """A placeholder of any dtype."""
    part = dtypes.TABLE[dtype].part
    return from_pairs(Tensor(name, (*extents, 2), part)) if part else Tensor(name, extents, dtype)


def from_pairs(pairs: Tensor) -> ComplexTensor:
    def plane(suffix: str, part: Node) -> Tensor:
        view = Tensor(pairs.name + suffix, pairs.extents[:-1], pairs.dtype, pairs.axis_names[:-1])
        attach([assign(view, lambda index: load(pairs, (*index, part)))])
        return view

    return ComplexTensor(pairs.name, [*map(plane, PLANE_SUFFIXES, (ZERO, ONE))], pairs)


def to_pairs(tensor: Tensor) -> Tensor:
    """A real tensor stays as it is."""
    if not isinstance(tensor, ComplexTensor):
        return tensor
    if tensor.pairs is not None:
        return tensor.pairs
    real, imag = tensor.planes
    pairs = Tensor(tensor.name, (*real.extents, const(2)), real.dtype, (*real.axis_names, "part"))

    def element(index: tuple[Node, ...]) -> Node:
        at, is_real = index[:-1], apply("lt", index[-1], ONE)
        return apply("select", is_real, load(real, at), load(imag, at))

    attach([assign(pairs, element)])
    return pairs


def as_pairs(what: Tensor | Sequence[Tensor], role: str) -> list[Tensor]:
    """`as_tensors`, for the inputs or outputs of a graph."""
    return list(map(to_pairs, as_tensors(what, role, may_be_complex=True)))


def planes_of(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.planes if isinstance(tensor, ComplexTensor) else (tensor,)


def join_planes(planes: Iterable[Tensor], like: Iterable[Tensor]) -> list[Tensor]:
    """The reverse of `planes_of`, for tensors that are complex where those in `like` are."""
    rest = iter(planes)
    return [
        _joined(next(rest), next(rest)) if isinstance(t, ComplexTensor) else next(rest)
        for t in like
    ]


def _joined(real: Tensor, imag: Tensor) -> Tensor:
    return ComplexTensor(real.name.removesuffix(PLANE_SUFFIXES[0]), [real, imag])


def array_to_pairs(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view, of an array in the machine's byte order."""
    native = array.astype(array.dtype.name, copy=False)
    return native[..., None].view(native.real.dtype)


def array_from_pairs(pairs: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.ascontiguousarray(pairs).view(dtypes.complex_of(pairs.dtype.name))[..., 0]


class Storage:
    """The real tensors that all reads of some tensors go through, and so take their gradients.

    It holds no tensor, so that a gradient rule can keep one.
    """

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self._forms = [
            "real" if not isinstance(t, ComplexTensor) else "planes" if t.pairs is None else "pairs"
            for t in tensors
        ]

    def split(self, tensors: Iterable[Any]) -> list[Any]:
        """Of the tensors themselves, or of one like each, such as its tangent. None stays None."""
        parts: list[Any] = []
        for form, tensor in zip(self._forms, tensors, strict=True):
            if form == "real" or not isinstance(tensor, Tensor):
                parts += [tensor] * (2 if form == "planes" else 1)
                continue
            whole = tensor if isinstance(tensor, ComplexTensor) else tensor + 0j
            parts += planes_of(whole) if form == "planes" else [to_pairs(whole)]
        return parts

    def join(self, parts: Iterable[Tensor]) -> list[Tensor]:
        remaining = iter(parts)

        def whole(form: str) -> Tensor:
            first = next(remaining)
            if form == "planes":
                return _joined(first, next(remaining))
            return from_pairs(first) if form == "pairs" else first

        return list(map(whole, self._forms))
