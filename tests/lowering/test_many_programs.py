"""Ten thousand random programs agree with the interpreter: `make test-programs`.

Starting the C compiler takes longer than a program does, so those with equal sizes share a kernel.
Its optimiser takes longer still, so only every tenth batch goes through that. Every third
batch of a target takes its tiles backwards.
"""

import contextlib
import os

import pytest

from lowering import CompileError
from lowering.pipeline import Request
from lowering.target import host
from tests.lowering.harness import (
    EAGER,
    PLAIN,
    assert_close,
    kernel_for,
    random_call,
    reverse_tiles,
    run_in_margins,
)

pytestmark = pytest.mark.programs
COUNT, BATCH, FIRST = int(os.environ.get("TEGRAD_TEST_PROGRAMS", 10_000)), 50, 1_000_000
MOST_IN_KERNEL = 25
ON_A_KINK = {1009666}  # the last bit of a tanh decides whether a sum cancels, and so a minimum ties


def sharing_sizes(calls):
    groups = []
    for seed, call in calls.items():
        sizes = call.sizes or {}
        for known, members in groups:
            if len(members) < MOST_IN_KERNEL and known | sizes == sizes | known:
                known.update(sizes)
                members[seed] = call
                break
        else:
            groups.append((dict(sizes), {seed: call}))
    return groups


def is_refused(call):
    """An index that is out of range whenever its loops run is an error, even where they do not."""
    try:
        return min((call.sizes or {}).values(), default=3) < 3 and not Request.of(None, *call[:2])
    except IndexError:
        return True


def built(target, outputs, inputs, is_quick):
    """Unoptimised, gcc 12 has an internal error on some vectors of 16 indices."""
    with contextlib.suppress(CompileError), pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", os.environ.get("CC", "cc") + " -O0" * is_quick)
        return kernel_for(target, outputs, inputs)
    return kernel_for(target, outputs, inputs)


@pytest.mark.parametrize("batch", range(COUNT // BATCH))
def test_a_batch_agrees_with_the_interpreter(batch, monkeypatch):
    monkeypatch.delenv("TEGRAD_VERIFY")
    if batch // 9 % 3 == 1:
        reverse_tiles(monkeypatch)
    seeds = range(FIRST + batch * BATCH, FIRST + (batch + 1) * BATCH)
    target = [*EAGER, host(), *EAGER, PLAIN, host()][batch % 9]
    drawn = {seed: random_call(seed) for seed in seeds if seed not in ON_A_KINK}
    for sizes, calls in sharing_sizes({k: c for k, c in drawn.items() if not is_refused(c)}):
        outputs, inputs, arrays = (
            [item for call in calls.values() for item in call[part]] for part in range(3)
        )
        wanted = [(seed, array) for seed, call in calls.items() for array in call.expected()]
        kernel = built(target, outputs, inputs, batch % 10 > 0)
        results = run_in_margins(kernel, arrays, sizes, [array for _, array in wanted])
        for result, (seed, expected) in zip(results, wanted, strict=True):
            assert_close(result, expected, calls[seed].tolerance, f"seed {seed}")
