import numpy as np
import pytest

import te
from autodiff.runtime.tracing import operation, trace


class Interpreted:
    """Stands in for a kernel, where only what was traced is under test."""

    def __init__(self, operation):
        self.outputs = operation.definitions()
        self.inputs = operation.operands

    def __call__(self, *arrays):
        given = {t: x for t, x in zip(self.inputs, arrays, strict=True) if t.is_placeholder}
        return tuple(np.array(y) for y in te.evaluate(list(self.outputs), given))


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setattr(operation, "build", Interpreted)


@pytest.fixture
def builds(monkeypatch):
    """The kernels that operations build during the test."""
    kernels, build = [], operation.build

    def counted(*arguments):
        kernels.append(build(*arguments))
        return kernels[-1]

    monkeypatch.setattr(operation, "build", counted)
    return kernels


@pytest.fixture
def traces(monkeypatch):
    """One item for each time that a function is traced during the test."""
    found, record = [], trace.Recorder.trace

    def counted(recorder, *arguments):
        found.append(recorder.name)
        return record(recorder, *arguments)

    monkeypatch.setattr(trace.Recorder, "trace", counted)
    return found
