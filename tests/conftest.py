import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def pytest_configure(config):
    """Give the run an empty compile cache, which its workers and subprocesses inherit."""
    if hasattr(config, "workerinput"):
        return
    folder, environment = tempfile.TemporaryDirectory(prefix="tegrad-tests-"), pytest.MonkeyPatch()
    environment.setenv("TEGRAD_CACHE_DIR", folder.name)
    # Workers share the cores, so an OpenMP thread that spins while it waits starves the others.
    environment.setenv("OMP_WAIT_POLICY", "passive")
    environment.setenv("TEGRAD_VERIFY", "1")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


@pytest.fixture
def run_python(tmp_path):
    """Run a script in a new process, with more environment variables, and return its output."""

    def run(script, **variables):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(script))
        done = subprocess.run(
            [sys.executable, path],
            env={**os.environ, "PYTHONPATH": str(ROOT), **variables},
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
