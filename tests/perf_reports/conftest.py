from typing import NamedTuple

import pytest

from perf_reports.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def tegrad(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as leaving:
            status = leaving.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def mistake(tegrad):
    """The one line that the command prints about a mistake."""

    def run(*arguments):
        status, out, err = tegrad(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1)
        return err

    return run
