"""Import a user's Python file."""

import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from perf_reports.common.errors import UsageError, one_line, suggestion


def import_file(path: Path) -> ModuleType:
    """Run `path` as a module, which may import the files beside it."""
    name = f"tegrad_user_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        hint = suggestion(str(path), map(str, path.parent.glob("*.py")))
        raise UsageError(f"There is no Python file {path}.{hint}")
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == spec.origin]
        place = f"{path}, line {lines[-1]}," if lines else path
        raise UsageError(f"{place} does not import: {one_line(error)}") from error
    return module
