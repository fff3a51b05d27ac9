"""Reverse mode: `differentiate`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from autodiff.adjoints import Adjoints
from autodiff.cotangent import total
from autodiff.simplify import simplify_gradient
from te.core import dtypes
from te.core.nodes import Node, const, load, next_serial, reads_data, variable
from te.core.primitives import apply, cast, conjoin, where
from te.frontend.custom_gradient import user_rule
from te.ir.complex_tensors import ComplexTensor, Storage, to_pairs
from te.ir.graph import attach, checks_of, require_standalone, tensors_of
from te.ir.rules import GradientRule
from te.ir.scope import PREFIX
from te.ir.stages import Nest, Write, assign, axes_for
from te.ir.tensor import Tensor, as_tensors
from te.transforms.batching import add_axis
from te.transforms.heuristics import estimated_size
from te.transforms.inline import element
from te.transforms.views import view_definition

Override = Mapping[Tensor, tuple[Sequence[Tensor], Callable[..., Any]]]

_MIN_ROWS_PER_COLUMN = 8  # of a Jacobian that is found in forward mode


class Gradients(list[Tensor]):
    """One tensor per input. `adjoints` maps the tensors on the way to the output to theirs."""

    adjoints: Mapping[Tensor, Tensor]


class _Derivation(Mapping[Tensor, Tensor]):
    """Raw adjoints, each finished when it is asked for.

    They were derived for one point of `prefix`, which are free variables until then.
    """

    def __init__(
        self,
        outputs: Sequence[Tensor],
        inputs: Sequence[Tensor],
        heads: Callable[[], Sequence[Tensor]],
        overrides: Mapping[Tensor, GradientRule],
        prefix: Sequence[Node] = (),
        one_hot: bool = False,
        boundary: Collection[Tensor] = frozenset(),
        known: Sequence[Tensor] = (),
    ) -> None:
        """`known` are the adjoints of the inputs, if those were found another way."""
        require_standalone([*outputs, *inputs, *overrides])
        self._start, self._inputs, self._prefix = next_serial(), set(inputs), prefix
        self._checks = tuple(checks_of(outputs))
        builder = Adjoints(outputs, [t for x in inputs for t in _with_twin(x)], overrides, boundary)
        self._raw = builder.run(list(zip(outputs, heads(), strict=True)), one_hot)
        self._skipped = builder.skipped
        self._again = functools.partial(
            _Derivation, outputs, heads=heads, overrides=overrides, prefix=prefix, one_hot=one_hot
        )
        self._finished = dict(zip(inputs, known or self._finish(inputs), strict=True))

    def _finish(self, primals: Sequence[Tensor]) -> list[Tensor]:
        results = [self._in_own_dtype(primal) for primal in primals]
        for axis in reversed(self._prefix):
            batch = add_axis(results, axis)
            results = [batch.whole(result) for result in results]
            for result in results:
                result.checks = batch.checks
        return simplify_gradient(results, self._inputs, self._start)

    def _in_own_dtype(self, primal: Tensor) -> Tensor:
        parts = [self._raw[tensor] for tensor in _with_twin(primal) if tensor in self._raw]
        result = [*parts, primal][0].like(f"d{primal.name}", primal.dtype)
        dtype = dtypes.computed_as(primal.dtype)

        def value(index: tuple[Node, ...]) -> Node:
            return total([cast(load(part, index), dtype) for part in parts] or [const(0, dtype)])

        attach([assign(result, value)])
        result.checks = self._checks
        return result

    def __getitem__(self, primal: Tensor) -> Tensor:
        if primal not in self._finished:
            if primal not in self._raw:
                raise KeyError(f"{primal} does not lie between the inputs and the output.")
            again = primal in self._skipped
            found = self._again([primal])[primal] if again else self._finish([primal])[0]
            self._finished[primal] = found
        return self._finished[primal]

    def __contains__(self, primal: object) -> bool:
        return primal in self._raw or primal in self._finished

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self._raw | self._finished)

    def __len__(self) -> int:
        return len(self._raw | self._finished)


def _with_twin(tensor: Tensor) -> list[Tensor]:
    """A weak tensor is read from its twin wherever float32 would not do."""
    twin = tensor.precise
    return [tensor] if twin is None or twin is tensor else [tensor, twin]


def float_inputs(inputs: Tensor | Sequence[Tensor]) -> list[Tensor]:
    tensors = as_tensors(inputs, "The inputs to differentiate by")
    for tensor in tensors:
        if not dtypes.is_float(tensor.dtype):
            raise TypeError(
                f"{tensor.name} is {tensor.dtype}, and only floats have gradients. "
                "Leave it out of the inputs to differentiate by, or make it a float."
            )
    return tensors


def one_output(output: Tensor) -> Tensor:
    if not isinstance(output, Tensor):
        raise TypeError(
            f"The output to differentiate must be one te tensor, not a {type(output).__name__}. "
            "For several, differentiate each and add the results."
        )
    return output


def pullback(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    heads: Sequence[Tensor],
    boundary: Collection[Tensor] = (),
) -> list[Tensor]:
    """The gradients of several outputs together, each with a head of its own shape.

    None flows on through the tensors of `boundary`.
    """
    derivation = _Derivation(
        outputs, list(dict.fromkeys(inputs)), lambda: heads, {}, boundary=set(boundary)
    )
    return [derivation[tensor] for tensor in inputs]


def differentiate(
    output: Tensor,
    inputs: Tensor | Sequence[Tensor],
    head: Tensor | None = None,
    override: Override | None = None,
) -> Gradients:
    """The gradient of `output` by each input, as ordinary tensors.

    `head` has shape `prefix + output.shape`, and each result has `prefix + input.shape`. Without a
    head the result is the Jacobian. `override={t: (deps, rule)}` is `te.custom_gradient` for this
    call alone.
    """
    given = as_tensors(inputs, "The inputs to differentiate by", may_be_complex=True)
    storage = Storage(given)
    output, head = _on_pairs(one_output(output), head)
    wanted = float_inputs(storage.split(given))
    overrides = {t: user_rule(t, *pair) for t, pair in _overrides(override).items()}
    extents = output.extents if head is None else _prefix_of(head, output)
    prefix = [variable("p", 0, extent, role=PREFIX) for extent in extents]

    def one_head() -> list[Tensor]:
        row = output.like("head", head.dtype if head is not None else output.dtype)

        def value(index: tuple[Node, ...]) -> Node:
            if head is not None:
                return _read(head, (*prefix, *index))
            here = conjoin(apply("eq", i, p) for i, p in zip(index, prefix, strict=True))
            return where(here, cast(const(1), row.dtype))

        attach([assign(row, value)])
        return [row]

    distinct, one_hot = list(dict.fromkeys(wanted)), head is None and bool(prefix)
    is_tall = one_hot and not overrides and _is_tall(output, distinct)
    known = _jacobians_by_columns(output, distinct) if is_tall else ()
    derivation = _Derivation([output], distinct, one_head, overrides, prefix, one_hot, known=known)
    gradients = Gradients(storage.join(derivation[tensor] for tensor in wanted))
    gradients.adjoints = derivation
    return gradients


def _is_tall(output: Tensor, inputs: Sequence[Tensor]) -> bool:
    """Whether the Jacobian has far more rows than columns. A rule may have no forward mode."""
    columns = sum(map(estimated_size, inputs))
    is_tall = 0 < _MIN_ROWS_PER_COLUMN * columns <= estimated_size(output)
    has_rules = any(tensor.rule for tensor in tensors_of([output]))
    return is_tall and dtypes.is_float(output.dtype) and not has_rules


def _jacobians_by_columns(output: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Forward mode: a gradient is linear in its head, and its Jacobian by that is the transpose."""
    head, jacobians = output.like("head", dtypes.computed_as(output.dtype)), []
    for x, gradient in zip(inputs, pullback([output], inputs, [head]), strict=True):
        (columns,), rank = differentiate(gradient, [head]), output.ndim
        names = (*output.axis_names, *x.axis_names)
        jacobian = Tensor(f"d{x.name}", (*output.extents, *x.extents), x.dtype, names)
        axes = axes_for(jacobian)
        attach([Nest((Write(jacobian, axes, axes, load(columns, axes[rank:] + axes[:rank])),))])
        jacobian.checks = tuple(checks_of([output]))
        jacobians.append(jacobian)
    return jacobians


def _on_pairs(output: Tensor, head: Tensor | None) -> tuple[Tensor, Tensor | None]:
    if not isinstance(output, ComplexTensor):
        return output, head
    if head is None:
        raise TypeError(
            f"{output.name} is complex, so it has no one Jacobian. Give a head, or differentiate "
            "te.real and te.imag of it."
        )
    _prefix_of(head, output)
    return to_pairs(output), to_pairs(head if isinstance(head, ComplexTensor) else head + 0j)


def _read(head: Tensor, index: tuple[Node, ...]) -> Node:
    """A head that reads nothing, such as all ones, folds into the formulas."""
    view = None if head.rule else view_definition(head)
    return element(view, index) if view and not reads_data(view.value) else load(head, index)


def _overrides(override: Override | None) -> Override:
    override = {} if override is None else override
    if not isinstance(override, Mapping) or not all(
        isinstance(tensor, Tensor) and isinstance(pair, tuple | list) and len(pair) == 2
        for tensor, pair in override.items()
    ):
        raise TypeError("override maps each tensor to a pair: {t: (deps, rule)}.")
    as_tensors([*override], "The tensors of an override")
    return override


def _prefix_of(head: Tensor, output: Tensor) -> tuple[Node, ...]:
    (head,) = as_tensors([head], "Heads", may_be_complex=isinstance(output, ComplexTensor))
    rank = head.ndim - output.ndim
    if rank < 0 or head.extents[rank:] != output.extents:
        raise ValueError(
            f"The head {head.name} has shape {head.shape}, which does not end with the shape of "
            f"{output.name}, {output.shape}. Use te.placeholder({output.name}.shape)."
        )
    return head.extents[:rank]
