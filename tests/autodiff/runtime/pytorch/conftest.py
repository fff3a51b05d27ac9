import logging
import warnings

import numpy as np
import pytest

import te
from autodiff.runtime.tracing import operation


@pytest.fixture
def backend():
    """A new Dynamo, and the backend, which may not give up on a graph in silence."""
    torch = pytest.importorskip("torch")
    from autodiff.runtime.frameworks.torch.backend import compile_graph

    torch._dynamo.reset()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "tegrad left")
        yield compile_graph


@pytest.fixture
def launches(monkeypatch):
    """The operations that are run during the test, by the interpreter in place of a kernel."""
    torch = pytest.importorskip("torch")
    from autodiff.runtime.frameworks.torch import execution, function

    launched = []

    def as_array(tensor):
        return (
            tensor.float().numpy(force=True) if tensor.itemsize == 2 else tensor.numpy(force=True)
        )

    def launch(op: operation.Operation, tensors):
        launched.append(op)
        pairs = zip(op.operands, tensors, strict=True)
        found = te.evaluate(
            op.definitions(), {x: as_array(t) for x, t in pairs if x.is_placeholder}
        )
        wide = [np.array(y, "float32" if y.dtype.name == "bfloat16" else None) for y in found]
        dtypes = [getattr(torch, tensor.dtype) for tensor in op.results]
        return [torch.tensor(y, dtype=dtype) for y, dtype in zip(wide, dtypes, strict=True)]

    monkeypatch.setattr(function, "_launch", launch)
    monkeypatch.setattr(execution.Executable, "_build", lambda self: None)
    return launched


@pytest.fixture
def left(caplog):
    """Call it for what the backend has said that it leaves to PyTorch."""
    caplog.set_level(logging.INFO, "tegrad.torch")
    return lambda: [r.getMessage() for r in caplog.records if r.name == "tegrad.torch"]
