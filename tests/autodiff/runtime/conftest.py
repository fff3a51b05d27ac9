import pytest

from autodiff.runtime.tracing import operation


@pytest.fixture
def builds(monkeypatch):
    """The kernels that operations build during the test."""
    kernels, build = [], operation.build

    def counted(*arguments):
        kernels.append(build(*arguments))
        return kernels[-1]

    monkeypatch.setattr(operation, "build", counted)
    return kernels
