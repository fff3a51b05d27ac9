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
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

from autodiff.forward import pushforward
from autodiff.reverse import pullback
from autodiff.runtime.tracing.residuals import worth_saving
from lowering.pipeline import checkpoints_of
from lowering.runtime.kernel import Kernel, start_keyed_build
from lowering.runtime.program_cache import read_record, write_record
from te.core.collector import collecting_rarely
from te.core.dtypes import is_float
from te.core.nodes import size
from te.ir import serialise
from te.ir.graph import sizes_of, sources_of, tensors_of
from te.ir.rules import UserRule, innermost_rule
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


def build(operation: Operation) -> Kernel:
    """The C compiler goes on in the background. A warm start does not ask for the definitions."""
    return start_keyed_build(
        operation.fingerprint, lambda: (operation.definitions(), operation.operands)
    )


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
        self.takes_booleans = any(tensor.dtype == "bool" for tensor in self.operands)
        self._kernel: Kernel | None = None
        self.derived: dict[Any, Any] = {}

    def definitions(self) -> Sequence[Tensor]:
        """The results, as functions of the inputs alone."""
        return self.results

    @property
    def kernel(self) -> Kernel:
        if self._kernel is None:
            self._kernel = build(self)
        return self._kernel

    @functools.cached_property
    def has_own_derivatives(self) -> bool:
        """Whether its graph alone decides them, with no rule that is a Python function."""
        tensors = serialise.reachable(self.definitions())
        return not any(isinstance(innermost_rule(t.rule), UserRule) for t in tensors)

    @property
    def is_built(self) -> bool:
        return self._kernel is not None

    def start_builds(self, wanted: Mask) -> None:
        """Schedule the gradient that will follow, while the C compiler has this kernel."""
        if not self.is_built and self.kernel and any(wanted) and sum(self.float_outputs) == 1:
            _ = self.pullback(wanted, self.float_outputs).kernel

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
        backward, key = self.pullback(wanted, self.float_outputs), sorted(dtypes or ())
        graph = serialise.reachable([*self.inputs, *self.definitions()], functions=False)
        name = f"residuals {backward.fingerprint} {key}"
        if (record := read_record(name)) is None:
            saved = self._residuals(backward.definitions(), backward.inputs, dtypes)
            write_record(name, pickle.dumps(serialise.dump(saved, graph, functions=False)).hex())
        else:
            saved = serialise.load(pickle.loads(bytes.fromhex(record)), graph)
        if not saved:
            return self
        # Masks that save the same tensors share one forward kernel.
        saving: Operation = self.derived.setdefault(
            tuple(saved), Operation(self.inputs, self.definitions(), (), saved, self.rules)
        )
        shorter = Pullback(saving, wanted, self.float_outputs, backward)
        saving.derived.setdefault(("pullback", wanted, self.float_outputs), shorter)
        return saving

    @collecting_rarely()
    def _residuals(
        self, gradients: Sequence[Tensor], given: Sequence[Tensor], dtypes: frozenset[str] | None
    ) -> list[Tensor]:
        """With them go the checkpoints of any loop that the gradient still has to run again."""
        saved = worth_saving(self.inputs, self.definitions(), gradients, dtypes)
        checkpoints = checkpoints_of(gradients, [*given, *saved])
        forward = set(tensors_of(self.definitions())) if checkpoints else set()
        return saved + [
            tensor
            for tensor in checkpoints
            if forward.issuperset(sources_of(tensor))
            and tensor.dtype in (dtypes or [tensor.dtype])
            and not sizes_of([], [tensor], run_time=True)
        ]

    @_once
    def pullback(self, wanted: Mask, seeded: Mask) -> Pullback:
        """From (inputs, heads of the `seeded` outputs, saved) to the `wanted` gradients."""
        return Pullback(self, wanted, seeded)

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


class Pullback(Operation):
    """It is derived only if its kernel is not cached. `same` has been derived, and knows less."""

    def __init__(
        self, primal: Operation, wanted: Mask, seeded: Mask, same: Pullback | None = None
    ) -> None:
        self._primal, self._wanted, self._seeded, self._same = primal, wanted, seeded, same
        heads = [t.like(f"d{t.name}") for t in itertools.compress(primal.outputs, seeded)]
        outputs = [t.like(f"d{t.name}") for t in itertools.compress(primal.inputs, wanted)]
        inputs = same.inputs if same else (*primal.inputs, *heads)
        super().__init__(inputs, outputs, primal.saved, rules=primal.rules)

    @_once
    @collecting_rarely()
    def definitions(self) -> Sequence[Tensor]:
        if self._same:
            return self._same.definitions()
        primal = self._primal
        outputs = list(itertools.compress(primal.definitions(), self._seeded))
        wanted = list(itertools.compress(primal.inputs, self._wanted))
        return pullback(outputs, wanted, self.inputs[len(primal.inputs) :])

    @property
    @_once
    def fingerprint(self) -> str:
        if not (self._same._primal if self._same else self._primal).has_own_derivatives:
            return super().fingerprint
        return digest_of([], self._primal.fingerprint, self._wanted, self._seeded)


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
