"""Operations: traced functions of arrays, closed under differentiation and batching.

Every adapter differentiates an operation by running another one that is derived from it.

    operands = inputs + known          results = outputs + kept

`kept` are intermediate tensors that a forward pass hands on, and that its derivatives take as
`known` instead of computing them again. They matter only when a kernel is built. Derivatives always
follow the whole graph back to the inputs, so no gradient flows through them, at any order.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from autodiff.forward import pushforward
from autodiff.reverse import pullback
from autodiff.runtime.tracing.residuals import worth_saving
from lowering.pipeline import checkpoints_of
from lowering.runtime.kernel import Kernel, build
from te.core.dtypes import is_float
from te.core.nodes import size
from te.ir import serialise
from te.ir.graph import sizes_of, sources_of, tensors_of
from te.ir.sizes import size_value
from te.ir.tensor import Tensor
from te.transforms.batching import vectorise

Mask = tuple[bool, ...]
Item = TypeVar("Item")
Method = TypeVar("Method", bound=Callable[..., Any])


def _once(derive: Method) -> Method:
    """Memoise on the operation itself, so that all that is derived from it goes when it does.

    It takes no lock, which a process forked during another thread's compile would wait on for ever.
    """

    @functools.wraps(derive)
    def method(self: Operation, *options: Any) -> Any:
        key = (derive.__name__, *options)
        return self.derived.get(key) or self.derived.setdefault(key, derive(self, *options))

    return cast(Method, method)


def spread(items: Iterable[Item], mask: Iterable[bool], filler: Any = None) -> list[Any]:
    """The reverse of `itertools.compress`."""
    remaining = iter(items)
    return [next(remaining) if chosen else filler for chosen in mask]


def digest_of(tensors: Sequence[Tensor], *details: Any) -> str:
    tables = serialise.dump(tensors, functions=False)
    digest = hashlib.sha256()
    for record in tables["tensors"]:
        digest.update(record.pop("data") or b"")
    digest.update(ascii((details, tables)).encode())
    return digest.hexdigest()


class Operation:
    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        known: Sequence[Tensor] = (),
        saved: Sequence[Tensor] = (),
        rules: str = "",
    ) -> None:
        """`outputs` need only give shapes and dtypes, if a subclass overrides `definitions`.

        `rules` is a digest of the custom gradient rules behind them.
        """
        self.rules = rules
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.known, self.saved = tuple(known), tuple(saved)
        self.operands = (*inputs, *known)
        self.results = (*outputs, *(tensor for tensor in saved if tensor not in outputs))
        self.saved_places = [self.results.index(tensor) for tensor in saved]
        self.float_inputs = tuple(is_float(tensor.dtype) for tensor in inputs)
        self.float_outputs = tuple(is_float(tensor.dtype) for tensor in outputs)
        self._kernel: Kernel | None = None
        self.derived: dict[Any, Any] = {}

    def definitions(self) -> Sequence[Tensor]:
        """The results, as functions of the inputs alone."""
        return self.results

    @property
    def kernel(self) -> Kernel:
        if self._kernel is None:
            self._kernel = build(self.definitions(), self.operands)
        return self._kernel

    @property
    @_once
    def fingerprint(self) -> str:
        """Equal for equal values and derivatives, in every process, as frameworks' caches need."""
        layout = len(self.inputs), len(self.known), len(self.outputs), self.saved_places
        return digest_of([*self.operands, *self.definitions()], layout, self.rules)

    def result_shapes(self, shapes: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
        """Given those of the operands. Sizes may be a framework's symbolic integers."""
        self._require_fixed_lengths()
        sizes = {
            extent.data: value
            for tensor, shape in zip(self.inputs, shapes, strict=False)
            for extent, value in zip(tensor.extents, shape, strict=True)
            if extent.op == "size"
        }
        return [tuple(size_value(n, sizes) for n in tensor.extents) for tensor in self.results]

    def _require_fixed_lengths(self) -> None:
        for tensor in self.outputs:
            if tensor.length is not None:
                raise ValueError(
                    f"The length of {tensor.name} depends on the data, so it cannot be traced or "
                    "mapped over by a framework. Fix its length with size=."
                )

    @_once
    def saving(self, wanted: Mask, dtypes: frozenset[str] | None = None) -> Operation:
        """This operation, also keeping what spares the most work in the gradient by `wanted`.

        Only tensors of `dtypes` are kept, if that is given.
        """
        if self.known or self.saved or not any(self.float_outputs):
            return self
        outputs, backward = self.definitions(), self.pullback(wanted, self.float_outputs)
        saved = worth_saving(self.inputs, outputs, backward.outputs, dtypes)
        saved += self._checkpoints(backward, saved, dtypes)
        if not saved:
            return self
        # Masks that save the same tensors share one forward kernel.
        saving: Operation = self.derived.setdefault(
            tuple(saved), Operation(self.inputs, outputs, (), saved, self.rules)
        )
        shorter = Operation(backward.inputs, backward.outputs, saved, rules=self.rules)
        saving.derived.setdefault(("pullback", wanted, self.float_outputs), shorter)
        return saving

    def _checkpoints(
        self, backward: Operation, saved: list[Tensor], dtypes: frozenset[str] | None
    ) -> list[Tensor]:
        """States of the loops that the gradient runs again, from which it can run them in parts."""
        found = checkpoints_of(backward.outputs, [*backward.inputs, *saved])
        forward = set(tensors_of(self.definitions())) if found else set()
        return [
            tensor
            for tensor in found
            if forward.issuperset(sources_of(tensor))
            and tensor.dtype in (dtypes or [tensor.dtype])
            and not sizes_of([], [tensor], run_time=True)
        ]

    @_once
    def pullback(self, wanted: Mask, seeded: Mask) -> Operation:
        """From (inputs, heads of the `seeded` outputs, saved) to the `wanted` gradients."""
        outputs = list(itertools.compress(self.definitions(), seeded))
        heads = [tensor.like(f"d{tensor.name}") for tensor in outputs]
        gradients = pullback(outputs, list(itertools.compress(self.inputs, wanted)), heads)
        return Operation([*self.inputs, *heads], gradients, self.saved, rules=self.rules)

    @_once
    def pushforward(self, moved: Mask) -> Pushforward:
        """From (inputs, tangents of the `moved` ones, saved) to those of the float outputs."""
        return Pushforward(self, moved)

    @_once
    def plain(self) -> Operation:
        """From the inputs alone to all results, with nothing known or saved."""
        return Operation(self.inputs, self.definitions(), rules=self.rules)

    @_once
    def batched(self, mapped: Mask) -> Operation:
        """`plain`, with a leading axis on the `mapped` inputs and, if any, on all results."""
        self._require_fixed_lengths()
        if not any(mapped):
            return self.plain()
        count = size(f"batch{len(sizes_of([], self.inputs))}")
        wider = {
            tensor: Tensor(tensor.name, (count, *tensor.extents), tensor.dtype)
            for tensor in itertools.compress(self.inputs, mapped)
        }
        inputs = [wider.get(tensor, tensor) for tensor in self.inputs]
        return Operation(inputs, vectorise(self.definitions(), wider, count), rules=self.rules)

    @_once
    def storing(self, dtypes: tuple[str, ...]) -> Operation:
        """This operation, with its outputs converted to `dtypes`."""
        pairs = zip(self.outputs, dtypes, strict=True)
        outputs = [t if t.dtype == dtype else t.astype(dtype) for t, dtype in pairs]
        return Operation(self.inputs, outputs, rules=self.rules)

    def __repr__(self) -> str:
        return ",".join(tensor.name for tensor in self.outputs)


class Pushforward(Operation):
    """It is derived only if it is run: JAX makes one for each gradient, just to transpose it."""

    def __init__(self, primal: Operation, moved: Mask) -> None:
        self.primal, self.moved = primal, moved
        self._tangents = [t.like(f"d{t.name}") for t in itertools.compress(primal.inputs, moved)]
        floats = itertools.compress(primal.outputs, primal.float_outputs)
        outputs = [tensor.like(f"d{tensor.name}") for tensor in floats]
        super().__init__(
            [*primal.inputs, *self._tangents], outputs, primal.saved, rules=primal.rules
        )

    @_once
    def definitions(self) -> Sequence[Tensor]:
        primal = self.primal
        outputs = list(itertools.compress(primal.definitions(), primal.float_outputs))
        moved = list(itertools.compress(primal.inputs, self.moved))
        return pushforward(outputs, moved, self._tangents)
