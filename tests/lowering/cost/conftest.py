import pytest

from tests.lowering.cost.machines import IMAGINARY


@pytest.fixture
def imaginary_machine(monkeypatch):
    monkeypatch.setattr("lowering.cost.timing.machine._machine", lambda *_: IMAGINARY)
    monkeypatch.setattr("lowering.cost.timing.machine._machines", {})
    monkeypatch.delenv("TEGRAD_NUM_THREADS", raising=False)
