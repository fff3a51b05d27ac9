"""Show on a terminal that a long build is at work."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 2.0
_FRAME_SECONDS = 0.25
_showing = threading.Lock()  # never waited for, so a fork cannot hang on it


@contextlib.contextmanager
def progress(description: str) -> Iterator[None]:
    """Of nested or simultaneous builds, the first is shown. The line is erased at the end."""
    if not _is_terminal() or not _showing.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    thread = threading.Thread(target=_show, args=(description, done), daemon=True)
    try:
        thread.start()
        yield
    finally:
        done.set()
        _showing.release()
        if thread.is_alive():
            thread.join()


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # it is None, a stand-in or closed
        return False


def _show(description: str, done: threading.Event) -> None:
    start = time.monotonic()
    if done.wait(_QUIET_SECONDS):
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn

    with Progress(
        SpinnerColumn(),
        TextColumn("tegrad: {task.description} ({task.completed:.0f} s)", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as display:
        task = display.add_task(description, total=None, completed=int(_QUIET_SECONDS))
        while not done.wait(_FRAME_SECONDS):
            display.update(task, completed=time.monotonic() - start, refresh=True)
