"""`from_torch` on PyTorch's own samples of each operator, against PyTorch's values and gradients.

Each sample is tried as it is, and again with its floats rounded to halves, which puts them on ties
and kinks. The interpreter runs what is imported, so nothing is compiled.
"""

import argparse
import fnmatch
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch.utils import _pytree as pytree

import autodiff
import te
from autodiff.reverse import pullback
from perf_reports.common.errors import one_line
from perf_reports.support.writers import as_markdown

PASSES, IN_PART, REFUSED, WRONG = "passes", "passes in part", "refused", "WRONG"
_TOLERANCE = {"rtol": 1e-6, "atol": 1e-7}
# PyTorch leaves open which of equal elements the first two choose. The others would be on poles.
_NOT_ROUNDED = ("topk", "kthvalue", "polygamma", "special.polygamma")


class Outcome(NamedTuple):
    name: str
    status: str
    samples: int
    imported: int
    remark: str


def operators() -> list[Any]:
    """Those that have a gradient in float64 on the CPU."""
    from torch.testing._internal.common_methods_invocations import op_db

    return [
        info
        for info in op_db
        if info.supports_autograd
        and torch.float64 in cast(Any, info).supported_backward_dtypes("cpu")
    ]


def _is_dense(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided and not leaf.is_complex()


def _as_array(tensor: torch.Tensor) -> Any:
    if tensor.dtype is torch.bfloat16:  # which NumPy's bridge lacks
        return tensor.float().numpy(force=True).astype("bfloat16")
    return tensor.numpy(force=True).copy()


def _as_tensor(array: Any) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype("float32")).bfloat16()
    return torch.from_numpy(array)


def compare(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> None:
    """Raise AssertionError unless the import of `function` has its results and gradients."""
    inputs = [te.placeholder(x.shape, str(x.dtype).removeprefix("torch.")) for x in tensors]
    arrays = {x: _as_array(tensor) for x, tensor in zip(inputs, tensors, strict=True)}
    found = pytree.tree_leaves(autodiff.from_torch(function)(*inputs))
    expected = pytree.tree_leaves(function(*(x.clone() for x in tensors)))
    pairs = [(a, b) for a, b in zip(found, expected, strict=True) if isinstance(b, torch.Tensor)]
    moving = [(ours, theirs) for ours, theirs in pairs if theirs.requires_grad]
    varied = [
        (x, tensor) for x, tensor in zip(inputs, tensors, strict=True) if tensor.requires_grad
    ]
    gradients: list[te.Tensor] = []
    wanted: Sequence[Any] = ()
    if moving and varied:
        heads = [torch.randn_like(theirs) for _, theirs in moving]
        seeds = [ours.like("head") for ours, _ in moving]
        arrays |= {seed: _as_array(head) for seed, head in zip(seeds, heads, strict=True)}
        gradients = pullback([ours for ours, _ in moving], [x for x, _ in varied], seeds)
        wanted = torch.autograd.grad(
            [theirs for _, theirs in moving], [x for _, x in varied], heads, materialize_grads=True
        )
    values = te.evaluate([*(ours for ours, _ in pairs), *gradients], arrays)
    is_finite = all(bool(theirs.isfinite().all()) for _, theirs in moving)
    for place, (value, theirs) in enumerate(
        zip(values, [*(b for _, b in pairs), *wanted], strict=True)
    ):
        actual, what = _as_tensor(np.array(value)), "value"
        if place >= len(pairs):  # where PyTorch finds no slope, any will do
            what, theirs = "gradient", theirs.to_dense()
            is_free = ~theirs.isfinite() | (~actual.isfinite() & (not is_finite))
            actual = torch.where(is_free, theirs, actual)
        options: dict[str, Any] = _TOLERANCE | {"msg": f"The {what} differs. {{}}".format}
        if any(x.dtype.itemsize < 8 for _, x in moving):
            options |= {"rtol": 1e-3, "atol": 1e-3}
        torch.testing.assert_close(actual, theirs.detach(), equal_nan=True, **options)


def _as_function(info: Any, sample: Any) -> tuple[Callable[..., Any], list[torch.Tensor]]:
    leaves, layout = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))

    def function(*tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        args, kwargs = pytree.tree_unflatten(
            [next(given) if _is_dense(x) else x for x in leaves], layout
        )
        return info.op(*args, **kwargs)

    return function, [x.detach().requires_grad_(x.requires_grad) for x in leaves if _is_dense(x)]


def _on_kinks(tensor: torch.Tensor) -> torch.Tensor:
    rounded = (tensor.detach() * 2).round() / 2 if tensor.requires_grad else tensor
    return rounded.requires_grad_(tensor.requires_grad)


def _runs(function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> bool:
    """Whether PyTorch itself takes these, backward too."""
    try:
        results = pytree.tree_leaves(function(*(x.clone() for x in tensors)))
        moving = [y.sum().real for y in results if getattr(y, "requires_grad", False)]
        varied = [x for x in tensors if x.requires_grad]
        if moving and varied:
            torch.autograd.grad(moving, varied, allow_unused=True)
    except Exception:
        return False
    return True


def check(info: Any, most_samples: int | None = None) -> Outcome:
    """With `most_samples`, only so many are tried, evenly spaced."""
    torch.manual_seed(0)
    samples = list(info.sample_inputs("cpu", torch.float64, requires_grad=True))
    samples = samples[:: -(-len(samples) // (most_samples or len(samples)))]
    imported, refusals = 0, Counter[str]()
    for number, sample in enumerate(samples):
        function, tensors = _as_function(info, sample)
        rounded = [] if info.name in _NOT_ROUNDED else [list(map(_on_kinks, tensors))]
        for kind, given in zip(("", ", rounded"), [tensors, *rounded], strict=False):
            try:
                if not kind or _runs(function, given):
                    compare(function, given)
            except Exception as error:
                if hasattr(error, "why"):
                    refusals[f"{error.what}: {error.why}"] += 1  # type: ignore[attr-defined]
                    break
                remark = f"Sample {number}{kind}: {one_line(error)}"
                return Outcome(info.full_name, WRONG, len(samples), imported, remark)
        else:
            imported += 1
    status = PASSES if not refusals else IN_PART if imported else REFUSED
    remark = refusals.most_common(1)[0][0] if refusals else ""
    return Outcome(info.full_name, status, len(samples), imported, remark)


def report(outcomes: Sequence[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    passed = [f"`{outcome.name}`" for outcome in outcomes if outcome.status == PASSES]
    others = sorted((o for o in outcomes if o.status != PASSES), key=lambda o: o.status)
    lines = [
        "# PyTorch's operators through `from_torch`",
        "",
        f"Every operator in the `op_db` of PyTorch {torch.__version__} that has a gradient in "
        f"`float64` on the CPU, on {sum(o.samples for o in outcomes):,} of PyTorch's samples. "
        "Values, dtypes and gradients are held against PyTorch's, on each sample and on a copy "
        "rounded to halves, which has ties and kinks. A gradient that PyTorch gives as NaN or "
        "infinite is not compared. There is no rounded copy for `topk` and `kthvalue`, whose "
        "choice among ties PyTorch leaves open, or for `polygamma`, at whose poles PyTorch gives "
        "rounding errors. Made by `make test-op-db`.",
        "",
        "| Outcome | Meaning | Operators | Share |",
        "|---|---|--:|--:|",
        *(
            f"| {status} | {meaning} | {counts[status]} | {counts[status] / len(outcomes):.1%} |"
            for status, meaning in {
                PASSES: "Every sample is imported, and is right.",
                IN_PART: "Some samples are refused by name. The others are right.",
                REFUSED: "Every sample is refused by name.",
                WRONG: "A result differs, or an error is not a refusal.",
            }.items()
        ),
        "",
        "## Refused, in whole or in part",
        "",
        "Under `torch.compile`, what is refused stays in PyTorch.",
        "",
        "| Operator | Outcome | Samples imported | Cause |",
        "|---|---|--:|---|",
        *(
            f"| `{o.name}` | {o.status} | {o.imported} of {o.samples} | {as_markdown(o.remark)} |"
            for o in others
        ),
        "",
        "## Passed",
        "",
        ", ".join(passed),
    ]
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="operators, with * and ?")
    parser.add_argument("--samples", type=int, help="the most to try of each (default: all)")
    parser.add_argument("--out", type=Path, help="write the table to this file")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    outcomes = []
    for info in operators():
        if any(fnmatch.fnmatchcase(info.full_name, name) for name in arguments.names):
            outcomes.append(outcome := check(info, arguments.samples))
            if outcome.status != PASSES:
                print(f"{outcome.name}: {outcome.status}. {outcome.remark}", flush=True)
    print(dict(Counter(outcome.status for outcome in outcomes)))
    if arguments.out:
        arguments.out.write_text(report(outcomes), encoding="utf-8")
    return int(any(outcome.status == WRONG for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
