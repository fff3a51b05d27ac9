"""`te.ops` on PyTorch's own operator samples: outputs and gradients, in float64.

TEGRAD_OPINFO_SAMPLES limits how many samples of each operator run, spread evenly.
TEGRAD_OPINFO_COMPILED says how many of those also run compiled, by default 1.
"""

import functools
import os
import re
import warnings

import numpy as np
import pytest

import autodiff
import lowering
import te
from tests.te.ops.harness import as_list, normal, torch_module

torch = torch_module()

from tests.te.ops.counterparts import COUNTERPARTS  # noqa: E402

pytestmark = pytest.mark.opinfo
SAMPLES = int(os.environ.get("TEGRAD_OPINFO_SAMPLES", 10**6))
COMPILED = int(os.environ.get("TEGRAD_OPINFO_COMPILED", 1))
PLACEMENT = ("device", "requires_grad", "layout", "memory_format", "pin_memory")


@functools.cache
def entries():
    from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: entry for entry in op_db}


def spread(items, count):
    middles = (
        (np.arange(min(count, len(items))) + 0.5) * len(items) / max(min(count, len(items)), 1)
    )
    return [items[int(k)] for k in middles]


def mapped(change, value):
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(change, item) for item in value)
    return change(value)


class Trial:
    """One sample, with a placeholder of ours and a leaf of theirs for each of its tensors."""

    def __init__(self, sample):
        options = {key: value for key, value in sample.kwargs.items() if key not in PLACEMENT}
        self.leaves, self.feed = {}, {}
        self.theirs = mapped(self._leaf, ([sample.input, *sample.args], options))
        self.ours = mapped(self._placeholder, self.theirs)

    def _leaf(self, value):
        if not isinstance(value, torch.Tensor):
            return value
        return value.detach().clone().requires_grad_(value.requires_grad)

    def _placeholder(self, value):
        if isinstance(value, torch.dtype):
            return str(value).removeprefix("torch.")
        if not isinstance(value, torch.Tensor):
            return value
        array = value.detach().numpy().copy()
        x = te.placeholder(array.shape, array.dtype, f"x{len(self.feed)}")
        self.feed[x], x.sample = array, array
        if value.requires_grad:
            self.leaves[x] = value
        return x

    def with_gradients(self, ours, theirs):
        """Both lists of results, each followed by its gradients under the same heads."""
        pairs = [(y, t) for y, t in zip(ours, theirs, strict=True) if t.requires_grad]
        for y, t in pairs[:2] if self.leaves else ():
            head = te.placeholder(y.shape, y.dtype, "head")
            self.feed[head] = np.asarray(normal(*y.shape, seed=1), y.dtype)
            ours = [*ours, *autodiff.differentiate(y, [*self.leaves], head=head)]
            theirs = [
                *theirs,
                *torch.autograd.grad(
                    t,
                    [*self.leaves.values()],
                    torch.tensor(self.feed[head]),
                    True,
                    materialize_grads=True,
                ),
            ]
        return ours, [t.detach().numpy() for t in theirs]


def compare(actual, expected):
    tolerance = 1e-5 if any(array.dtype == "float32" for array in expected) else 1e-7
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        what = f"result {number} of {len(actual)}"
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), what
        if theirs.dtype.kind != "f":
            np.testing.assert_array_equal(ours, theirs, what)
            continue
        size = np.abs(theirs[np.isfinite(theirs)]).mean() if np.isfinite(theirs).any() else 0
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance * size + 1e-11, err_msg=what)


def outcome(entry, counterpart, sample, is_compiled):
    trial = Trial(sample)
    (args, options), (our_args, our_options) = trial.theirs, trial.ours
    reference = functools.partial(counterpart.theirs, entry.op) if counterpart.theirs else entry.op
    theirs = as_list(reference(*args, **options))
    try:
        ours = as_list(counterpart.ours(*our_args, **our_options))
    except (TypeError, ValueError) as error:
        if counterpart.refuses and re.search(counterpart.refuses, str(error)):
            return "refused"
        raise
    results, expected = trial.with_gradients(ours, theirs)
    compare(te.evaluate(results, trial.feed), expected)
    if is_compiled:
        kernel = lowering.build(results, [*trial.feed])
        compare(kernel(*trial.feed.values()), expected)
    return "passed"


@pytest.mark.parametrize("name", COUNTERPARTS)
def test_samples(name, record_property):
    entry, counts = entries()[name], dict.fromkeys(("passed", "refused"), 0)
    dtype = torch.float64 if torch.float64 in entry.supported_dtypes("cpu") else torch.int64
    varied = entry.supports_autograd and dtype.is_floating_point
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = spread([*entry.sample_inputs("cpu", dtype, requires_grad=varied)], SAMPLES)
        compiled, failures = spread(samples, COMPILED), []
        for sample in samples:
            try:
                is_compiled = any(sample is other for other in compiled)
                counts[outcome(entry, COUNTERPARTS[name], sample, is_compiled)] += 1
            except Exception as error:
                failures.append((sample, error))
    record_property("samples", counts | {"wrong": len(failures)})
    for sample, error in failures[:1]:
        error.add_note(f"{len(failures)} of {len(samples)} samples fail, first {sample.summary()}")
        raise error
    assert counts["passed"]
