"""What the files in `data` hold. They were written by commit 392cb70, in format 1.

From a checkout of that commit, with this folder copied into its `tests`:

    python -c "from tests.released.definitions import write; write()"

The files are never written by later code, since they stand for what users have stored.
"""

import pickle
import re
from pathlib import Path

import numpy as np

import autodiff
import lowering
import te
from perf_reports import Case, Section
from perf_reports.cli import main
from te import ops

DATA = Path(__file__).with_name("data")
SECTIONS = [
    Section("Layers", [Case("softmax", ops.softmax, [(3, 5)]), Case("flip", ops.flip, [(3, 5)])])
]


def straight_through(t, deps, head):
    return [head]


@autodiff.custom_op(symbolic={"x": 0})
def scaled_square(x, factor):
    return x * x * factor


def graphs():
    """The input, of symbolic length, and a tensor of each kind that reads it."""
    x = te.placeholder((te.var("n"),), "float64", "x")
    k = te.reduce_axis((0, x.shape[0]))
    hypot = te.comm_reducer(lambda a, b: te.sqrt(a * a + b * b), lambda dtype: te.const(0, dtype))
    bins = te.const(np.array([1, 0, 1, 1]))

    def binned(combine):
        return te.scatter((2,), x.shape, lambda i: ((bins[i],), x[i]), combine)

    return x, {
        "scan": te.scan(x.shape, lambda out, t: 0.5 * out[t - 1] + x[t]),
        "iterate": te.iterate(2, lambda t, s: s * x, x),
        "scatter sum": binned("sum"),
        "scatter max": binned("max"),
        "max": te.compute((), lambda: te.max(x[k] * x[k], axis=k)),
        "prod": te.compute((), lambda: te.prod(x[k], axis=k)),
        "logsumexp": te.compute((), lambda: te.logsumexp(x[k], axis=k)),
        "reducer": te.compute((), lambda: hypot(x[k], axis=k)),
        "sort": ops.sort(x),
        "median": ops.median(x),
        "rule": te.custom_gradient(te.round(x), [x], straight_through) * x,
    }


def write():
    x, tensors = graphs()
    head = te.placeholder(x.shape, x.dtype, "head")
    (slopes,) = autodiff.differentiate(tensors["scan"], [x], head)
    functions = {name: getattr(te, name) for name in ("exp", "max", "isnan", "if_then_else")}
    functions |= {"relu": ops.relu, "add": ops.add, "softmax": ops.softmax}
    stored = {
        "tensors": (x, tensors),
        "kernel": lowering.build([tensors["scan"], slopes], [x, head]),
        "recorded": autodiff.tensor([1.5, -2], "float16"),
        "op_decorated": scaled_square,
        **{f"op_{name}": autodiff.custom_op(function) for name, function in functions.items()},
    }
    for name, value in stored.items():
        (DATA / f"{name}.pickle").write_bytes(pickle.dumps(value, 4))

    root = Path(te.__file__).parents[1]
    for page in (root / "README.md", *root.glob("docs/*.md")):
        if programs := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M):
            (DATA / "docs" / f"{page.stem.lower()}.txt").write_text("\n".join(programs))

    main(["report", __file__, "--out", str(DATA), "--jobs", "1"])
    for other in ("support.md", "support.html"):
        (DATA / other).unlink()
