"""What the measured reports share: where they go, their templates, and what they were run on."""

import contextlib
import importlib.metadata
import os
import platform
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lowering.runtime.compiler import Compiler
from lowering.runtime.host import cpu_identity
from perf_reports.common.errors import UsageError, printable


@contextlib.contextmanager
def writing_to(path: Path, what: str = "--out") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"Cannot write to {path} ({error.strerror}). Choose another {what}."
        ) from error


def rendered(template: str, **context: Any) -> str:
    """A file of `templates`, filled in."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("perf_reports"),
        autoescape=".html" in template,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(f"{template}.jinja").render(context)


def hardware() -> str:
    model = re.search(r"^model name\s*: (.*)", cpu_identity(), re.MULTILINE)
    name = model[1] if model else platform.machine()
    return f"{name}, {os.cpu_count()} cores, {platform.system()}"


def versions(packages: Iterable[str] = ()) -> str:
    found = [
        f"{name} {importlib.metadata.version(name)}" for name in ("tegrad", "numpy", *packages)
    ]
    answer = subprocess.run([*Compiler.find().command, "--version"], capture_output=True, text=True)
    return ", ".join(
        [*found, f"Python {platform.python_version()}", *answer.stdout.splitlines()[:1]]
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """With names on the left and figures on the right. No cell is ever cut short."""
    from rich import box

    from lowering.cost import display

    cells = ([*map(printable, row)] for row in rows)
    display.print_table(headings, [cells], box=box.SIMPLE_HEAD, collapse_padding=True)
