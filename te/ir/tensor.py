"""Tensors: named arrays that are inputs, constants or the results of stages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from te.core.dtypes import is_complex, teach_numpy
from te.core.nodes import Extent, Node, as_node, load, next_serial
from te.ir.expr import Expr, Operators, as_index, describe_foreign
from te.ir.origins import as_name

if TYPE_CHECKING:
    from te.ir.rules import GradientRule
    from te.ir.stages import Check, Stage

_AXIS_NAMES = "ijklpqrs"


class Tensor(Operators):
    """Index it to get an element; combine it with others to get a new tensor.

    Tensors come from `placeholder`, `compute` and their kin, and hash by identity.

    A weak tensor, such as a table of `cos(0.1 * i)`, takes the precision of what it meets. Its
    elements are read from `precise`, which is float64: a twin, or the tensor itself.
    """

    def __init__(
        self, name: str, shape: Sequence[Extent], dtype: str, axis_names: Sequence[str] = ()
    ) -> None:
        teach_numpy(dtype)
        self.name: str = as_name(name)
        self.extents: tuple[Node, ...] = tuple(map(as_node, shape))
        self.dtype = dtype
        self.axis_names = tuple(axis_names) or default_axis_names(len(shape))
        self.serial = next_serial()
        self.stages: tuple[Stage, ...] = ()  # those that write it
        self.checks: tuple[Check, ...] = ()
        self.data: np.ndarray[Any, Any] | None = None  # of a constant
        self.rule: GradientRule | None = None
        self.length: Tensor | None = None  # how much of axis 0 is filled, if that depends on data
        self.precise: Tensor | None = None  # of a weak tensor
        self.rounded: Tensor | None = None  # of such a twin: the weak tensor

    @property
    def shape(self) -> tuple[Any, ...]:
        """Fixed sizes are `int`s, and the others expressions."""
        return tuple(n.data if n.op == "const" else Expr(n) for n in self.extents)

    @property
    def ndim(self) -> int:
        return len(self.extents)

    @property
    def is_placeholder(self) -> bool:
        return not self.stages and self.data is None

    @property
    def has_long_integers(self) -> bool:
        """Whether it is weak, and made from integers that float32 cannot hold."""
        return self.precise is self and not self.is_placeholder

    def weaken(self, precise: Tensor) -> Tensor:
        self.precise = precise
        precise.rounded = None if precise is self else self
        return self

    def like(self, name: str | None = None, dtype: str | None = None) -> Tensor:
        """A tensor of the same shape, which nothing defines yet."""
        name = as_name(name or self.name, self.name)
        return Tensor(name, self.extents, dtype or self.dtype, self.axis_names)

    def __getitem__(self, index: Any) -> Any:
        """An element, given a position on every axis. Anything else gives a tensor, as in NumPy."""
        key = tuple(index) if isinstance(index, tuple | list) else (index,)
        self.require_fixed_length()
        if len(key) == self.ndim and all(map(_is_position, key)):
            return self._element([as_index(i, f"An index of {self.name}") for i in key])
        if isinstance(index, list) and all(isinstance(i, int | np.integer) for i in key):
            raise IndexError(
                f"A list stands for one index on each of the {self.ndim} axes of {self.name}. "
                f"To pick along the first axis, write {self.name}[{index}, ...]."
            )
        return self._part(key)

    def require_fixed_length(self) -> None:
        if self.length is not None:
            raise ValueError(
                f"The length of {self.name} depends on the data, so it can only be a kernel's "
                "result. To compute with it, fix its length with size=."
            )

    def _element(self, index: list[Node]) -> Expr:
        if self.precise is not None:
            return Expr(load(self.precise, index), weak=True)
        return Expr(load(self, index), self.dtype)

    def __call__(self, *index: Any) -> Any:
        return self[index]

    def element(self) -> Expr:
        if self.ndim:
            raise TypeError(
                f"{self.name} is a whole tensor of shape {self.shape}, where one element is "
                f"needed. Index it, as in {self.name}[{', '.join(self.axis_names)}]."
            )
        return self._element([])

    if TYPE_CHECKING:  # the front end attaches these, in te/frontend/methods.py

        def astype(self, dtype: Any) -> Tensor: ...
        @property
        def real(self) -> Tensor: ...
        @property
        def imag(self) -> Tensor: ...
        def _part(self, key: tuple[Any, ...]) -> Tensor: ...
        def __matmul__(self, other: Any) -> Any: ...
        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...

    __hash__ = object.__hash__

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError(f"{self.name} has no axes, so it has no length.")
        if self.extents[0].op != "const":
            raise TypeError(f"len() needs a fixed size. Write {self.name}.shape[0].")
        return int(self.extents[0].data)

    def __iter__(self) -> NoReturn:
        raise TypeError(
            f"{self.name} is one tensor, not a sequence. Write [{self.name}] for a list, or "
            f"{self.name}[0], {self.name}[1] for its rows."
        )

    def __bool__(self) -> bool:
        raise TypeError(
            f"{self.name} has no value yet, so Python cannot branch on it. Use te.if_then_else."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        from te.ir.serialise import reduce_tensor

        return reduce_tensor(self)

    def _repr_latex_(self) -> str:
        from te.ir.latex import typeset

        return typeset(self)

    def __repr__(self) -> str:
        return f"te.Tensor({self.name!r}, shape={self.shape}, dtype={self.dtype!r})"


def _is_position(item: Any) -> bool:
    if isinstance(item, Tensor | np.ndarray):
        return not item.ndim
    return not (item is None or item is ... or isinstance(item, slice | list | tuple | range))


def default_axis_names(rank: int) -> tuple[str, ...]:
    return tuple(_AXIS_NAMES[:rank] if rank <= len(_AXIS_NAMES) else (f"i{k}" for k in range(rank)))


def as_tensors(
    what: Tensor | Sequence[Tensor], role: str, may_be_complex: bool = False
) -> list[Tensor]:
    """One tensor or several, as a list."""
    tensors: list[Any]
    try:
        tensors = [what] if isinstance(what, Tensor) or describe_foreign(what) else list(what)
    except TypeError:
        tensors = [what]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{role} must be te tensors, made by te.placeholder or te.compute, "
                f"but one is {describe_foreign(tensor) or f'of type {type(tensor).__name__}'}."
            )
        if is_complex(tensor.dtype) and not may_be_complex:
            raise TypeError(
                f"{role} must be real, but {tensor.name} is {tensor.dtype}. "
                "Take it apart with te.real and te.imag."
            )
    return tensors
