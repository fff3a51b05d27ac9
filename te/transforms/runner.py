"""Run a list of passes.

TEGRAD_VERIFY=1 verifies the IR after each pass. TEGRAD_DUMP=folder writes it there after each,
with the time that the pass took.
"""

import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from te.ir.verify import InvalidIR

IR = TypeVar("IR")
Pass = Callable[[Any, Any], IR]  # from the IR and a context

_next_file_number = itertools.count().__next__


@dataclass(frozen=True)
class Pipeline(Generic[IR]):
    name: str
    passes: Sequence[Pass[IR]]
    show: Callable[[IR], list[str]]
    verify: Callable[[IR], None]

    def run(self, ir: Any, context: Any) -> IR:
        folder, verifies = os.environ.get("TEGRAD_DUMP"), os.environ.get("TEGRAD_VERIFY")
        result: IR = ir
        for step in self.passes:
            start = time.perf_counter()
            result = step(result, context)
            if folder:
                self._dump(Path(folder), step.__name__, result, time.perf_counter() - start)
            if verifies:
                with _blaming(step.__name__):
                    self.verify(result)
        return result

    def _dump(self, folder: Path, name: str, ir: IR, seconds: float) -> None:
        folder = folder.expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{os.getpid()}-{_next_file_number():04}-{self.name}-{name}.txt"
        lines = [f"# {name}: {1e3 * seconds:.1f} ms", *self.show(ir), ""]
        path.write_text("\n".join(lines), encoding="utf-8")


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InvalidIR as error:
        raise InvalidIR(f"After {name}: {error}") from None
