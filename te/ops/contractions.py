"""Sums of products: each operator labels the axes of its operands, and one routine sums."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import te
from te.core.dtypes import is_complex
from te.index.domains import ASSUMED_SIZE
from te.ir.expr import Expr, common_type, convert
from te.ir.tensor import Tensor
from te.ops.arguments import (
    as_integer,
    as_list,
    as_tensor,
    as_weak,
    axes_of,
    axis_of,
    is_sequence,
    operator,
)
from te.ops.arithmetic import add
from te.ops.indexing import Size, compute, over
from te.ops.shapes import require_broadcastable

Label = str | int  # a letter, or the place of an axis among those that `...` stands for


class _Term(NamedTuple):
    tensor: Tensor
    labels: Sequence[Label]

    def read(self, at: dict[Label, Any]) -> Any:
        pairs = zip(self.labels, self.tensor.shape, strict=True)
        return self.tensor[[0 if extent == 1 else at[label] for label, extent in pairs]]


def _sizes(terms: Sequence[_Term], strict: Sequence[Label], name: str) -> dict[Label, Size]:
    """The size under each label. An axis of size 1 broadcasts, unless its label is `strict`."""
    first: dict[Label, tuple[Size, Tensor, int]] = {}
    for tensor, labels in terms:
        for axis, (label, extent) in enumerate(zip(labels, tensor.shape, strict=True)):
            size, owner, place = first.setdefault(label, (extent, tensor, axis))
            is_diagonal = labels.count(label) > 1 and extent != tensor.shape[labels.index(label)]
            if is_diagonal or (size != extent and (label in strict or 1 not in (size, extent))):
                raise ValueError(
                    f"{name} pairs axis {place} of {owner.name} {owner.shape} with axis {axis} of "
                    f"{tensor.name} {tensor.shape}, but their sizes differ."
                )
            if size == 1:
                first[label] = extent, tensor, axis
    return {label: size for label, (size, _, _) in first.items()}


def _contract(
    terms: list[_Term], output: Sequence[Label], name: str, strict: Sequence[Label] = ()
) -> Tensor:
    """Contract two terms at a time, the cheapest pair first, so that a chain stays polynomial."""
    sizes = _sizes(terms, strict, name)
    dtype, weak = common_type([term.tensor[(0,) * term.tensor.ndim] for term in terms])

    def promoted(value: Expr) -> Expr:
        if is_complex(dtype) and not weak:
            return value.astype(dtype)
        return as_weak(value) if weak else Expr(convert(value, dtype)).astype(dtype)

    def labels_of(group: Sequence[_Term]) -> list[Label]:
        return list(dict.fromkeys(label for term in group for label in term.labels))

    def summed(group: Sequence[_Term], kept: Sequence[Label]) -> _Term:
        def element(*index: Any) -> Any:
            loops = {
                label: over(sizes[label], label if isinstance(label, str) else "r")
                for label in labels_of(group)
                if label not in kept
            }
            at = dict(zip(kept, index, strict=True)) | loops
            factors = (promoted(term.read(at)) for term in group)
            value = functools.reduce(lambda a, b: a * b, factors)
            return promoted(te.sum(value, list(loops.values())) if loops else value)

        return _Term(compute((sizes[label] for label in kept), element, name), kept)

    def needed(chosen: Sequence[int]) -> list[Label]:
        others = labels_of([term for k, term in enumerate(terms) if k not in chosen])
        own = labels_of([terms[k] for k in chosen])
        return [label for label in own if label in output or label in others]

    def work(chosen: Sequence[int]) -> int:
        extents = (sizes[label] for label in labels_of([terms[k] for k in chosen]))
        return math.prod(n if isinstance(n, int) else ASSUMED_SIZE for n in extents)

    for k, term in enumerate(terms):
        if len(terms) > 1 and len(needed([k])) < len(labels_of([term])):
            terms[k] = summed([term], needed([k]))
    while len(terms) > 2:
        pair = min(itertools.combinations(range(len(terms)), 2), key=work)
        merged = summed([terms[k] for k in pair], needed(pair))
        terms = [*(term for k, term in enumerate(terms) if k not in pair), merged]
    return summed(terms, output).tensor


def _labels(text: str, unnamed: int) -> list[Label]:
    before, dots, after = text.partition("...")
    return [*before, *(range(-unnamed, 0) if dots else ()), *after]


@operator
def einsum(subscripts: str, *operands: Tensor) -> Tensor:
    """NumPy's einsum, with `...`, repeated letters and an implicit output."""
    one = r"[A-Za-z]*(\.\.\.[A-Za-z]*)?"
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else "?"
    if not re.fullmatch(f"{one}(,{one})*(->{one})?", text):
        raise ValueError(f"{subscripts!r:.60} is not an einsum formula, such as 'ij,jk->ik'.")
    left, arrow, right = text.partition("->")
    if len(left.split(",")) != len(operands):
        raise ValueError(f"{text!r} takes {len(left.split(','))} operands, not {len(operands)}.")
    terms = []
    for part, operand in zip(left.split(","), operands, strict=True):
        tensor = as_tensor(operand, "An operand of einsum")
        labels = _labels(part, tensor.ndim - len(part.replace("...", "")))
        if len(labels) != tensor.ndim:
            raise ValueError(f"{part!r} does not fit the axes of {tensor.name} {tensor.shape}.")
        terms.append(_Term(tensor, labels))
    uses = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(sorted(k for k in uses if isinstance(k, str) and uses[k] == 1))
    output = _labels(right, sum(isinstance(label, int) for label in uses))
    if len(set(output)) < len(output) or not uses.keys() >= set(output):
        raise ValueError(f"The output of {text!r} must use letters of its inputs, each once.")
    return _contract(terms, output, "einsum")


@operator
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's matrix product, with vectors and broadcast batches."""
    if not a.ndim or not b.ndim:
        raise ValueError(
            f"matmul takes no scalars, but got {a.name} {a.shape} and {b.name} {b.shape}."
        )
    rows = ["i"] if a.ndim > 1 else []
    columns = ["j"] if b.ndim > 1 else []
    terms = [
        _Term(a, [*range(2 - a.ndim, 0), *rows, "k"]),
        _Term(b, [*range(2 - b.ndim, 0), "k", *columns]),
    ]
    output: list[Label] = [*range(2 - max(a.ndim, b.ndim), 0), *rows, *columns]
    return _contract(terms, output, "matmul", strict=["k"])


def _dot(a: Tensor, b: Tensor, left: list[int], right: list[int], name: str) -> Tensor:
    summed: list[Label] = [f"k{n}" if len(left) > 1 else "k" for n in range(len(left))]
    terms = [
        _Term(x, [summed[axes.index(at)] if at in axes else first + at for at in range(x.ndim)])
        for x, axes, first in ((a, left, 0), (b, right, a.ndim))
    ]
    output = [label for term in terms for label in term.labels if label not in summed]
    return _contract(terms, output, name, strict=summed)


@operator
def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    """Sum products over the last `axes` axes of a and the first of b, or over two lists of axes."""
    sides = as_list(axes)
    if not is_sequence(axes):
        count = as_integer(axes, "The axes of tensordot", least=0)
        sides = [range(-count, 0), range(count)]
    if len(sides) != 2 or len(as_list(sides[0])) != len(as_list(sides[1])):
        raise ValueError(f"tensordot takes a count, or two lists of as many axes, not {axes}.")
    return _dot(a, b, axes_of(a, sides[0]), axes_of(b, sides[1]), "tensordot")


@operator
def dense(x: Tensor, w: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ w.T + bias`, over any leading axes of x."""
    y = _dot(x, w, [axis_of(x, -1)], [axis_of(w, -1)], "dense")
    if bias is None:
        return y
    require_broadcastable(bias, y.shape)
    return add(y, bias)
