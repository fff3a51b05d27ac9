"""Run cases in other processes, so that one that hangs or crashes costs only its own row.

A case may hold lambdas, which do not pickle. So each worker imports the report file itself, and is
sent only places in its list.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Generator, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path

from perf_reports.cases import Status
from perf_reports.support.checking import check_case
from perf_reports.support.listing import Entry, entries_of
from perf_reports.support.rows import Row

_START_SECONDS = 120  # to import the report file, which is not the time of any case
_MOST_LOG_BYTES = 20_000  # bytes, from the end of what a case prints


def _end_with_parent() -> None:
    """A command that is killed cannot stop a case that hangs."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(os.getpid(), signal.SIGKILL)


def _serve(source: Path | None, connection: Connection, log: Path) -> None:
    os.setpgid(0, 0)  # so that a compiler, or whatever else a case starts, ends with it
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    faulthandler.enable()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    entries = entries_of(source)
    with contextlib.suppress(EOFError):
        while True:
            place = connection.recv()
            sys.stdout.flush()
            os.ftruncate(output, 0)
            connection.send(None)  # the clock starts now
            row = check_case(entries[place].case)
            sys.stdout.flush()
            connection.send(row)


class _Worker:
    """A process, and the case that it is running."""

    def __init__(self, source: Path | None, log: Path) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self._log = log
        log.write_bytes(b"")
        self._process = context.Process(target=_serve, args=(source, theirs, log))
        self._process.start()
        theirs.close()
        self.place, self.started, self.deadline, self.is_alive = 0, 0.0, 0.0, True

    def assign(self, place: int) -> None:
        self.place, self.started = place, time.monotonic()
        self.deadline = self.started + _START_SECONDS
        with contextlib.suppress(OSError):  # `poll` reports a worker that has died
            self.connection.send(place)

    def poll(self, name: str, timeout: float) -> Row | None:
        """The row, if the case has ended in any way."""
        if self.connection.poll():
            try:
                row: Row | None = self.connection.recv()
            except (EOFError, OSError):
                self._process.join(1)
                row = self._fail(name, _describe_exit(self._process.exitcode))
        elif time.monotonic() > self.deadline:
            row = self._fail(
                name, f"It was stopped after {timeout:g} s. If it is only slow, raise --timeout."
            )
        else:
            return None
        if row is None:
            self.started = time.monotonic()
            self.deadline = self.started + timeout
            return None
        with self._log.open("rb") as log:
            log.seek(max(self._log.stat().st_size - _MOST_LOG_BYTES, 0))
            row.log = (log.read().decode(errors="replace") + row.log).strip("\n")
        row.seconds = round(time.monotonic() - self.started, 2)
        return row

    def _fail(self, name: str, cause: str) -> Row:
        self.stop()
        return Row(name, status=Status.NEEDS_DEBUGGING, cause=cause)

    def stop(self) -> None:
        if self.is_alive and self._process.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()  # it has no group of its own until it has started
            self._process.join()
            self.connection.close()
            self.is_alive = False


def _describe_exit(code: int | None) -> str:
    if code is not None and code < 0:
        return f"Its process was killed by signal {-code} ({signal.strsignal(-code)})."
    return f"Its process exited with status {code}."


def run_cases(
    source: Path | None, entries: Sequence[Entry], places: Sequence[int], jobs: int, timeout: float
) -> Generator[tuple[int, Row], None, None]:
    """The place and the row of each case, as it ends."""
    waiting, busy = list(places)[::-1], list[_Worker]()
    with tempfile.TemporaryDirectory(prefix="tegrad-") as folder, contextlib.ExitStack() as stack:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(_Worker(source, Path(folder, f"{waiting[-1]}.log")))
                stack.callback(busy[-1].stop)
                busy[-1].assign(waiting.pop())
            soonest = min(worker.deadline for worker in busy)
            wait([worker.connection for worker in busy], max(soonest - time.monotonic(), 0))
            for worker in list(busy):
                section, case = entries[worker.place]
                if row := worker.poll(case.name, timeout):
                    yield worker.place, row.as_listed(case, section)
                    if waiting and worker.is_alive:
                        worker.assign(waiting.pop())
                    else:
                        busy.remove(worker)
