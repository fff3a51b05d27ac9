"""Ten thousand random programs agree with the interpreter: `make test-programs`.

Starting the C compiler takes longer than a program does, so those with equal sizes share a kernel.
Its optimiser takes longer still, so only every tenth batch goes through that.
"""

import os

import pytest

from lowering.target import host
from tests.lowering.harness import EAGER, PLAIN, assert_close, kernel_for, random_call

pytestmark = pytest.mark.programs
COUNT, BATCH, FIRST = int(os.environ.get("TEGRAD_TEST_PROGRAMS", 10_000)), 50, 1_000_000
MOST_IN_KERNEL = 25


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


@pytest.mark.parametrize("batch", range(COUNT // BATCH))
def test_a_batch_agrees_with_the_interpreter(batch, monkeypatch):
    if batch % 10:
        monkeypatch.setenv("CC", f"{os.environ.get('CC', 'cc')} -O0")
    monkeypatch.delenv("TEGRAD_VERIFY")
    seeds = range(FIRST + batch * BATCH, FIRST + (batch + 1) * BATCH)
    target = [*EAGER, host(), *EAGER, PLAIN, host()][batch % 9]
    for sizes, calls in sharing_sizes({seed: random_call(seed) for seed in seeds}):
        outputs, inputs, arrays = (
            [item for call in calls.values() for item in call[part]] for part in range(3)
        )
        results = iter(kernel_for(target, outputs, inputs)(*arrays, sizes=sizes))
        for seed, call in calls.items():
            for expected in call.expected():
                assert_close(next(results), expected, call.tolerance, f"seed {seed}")
