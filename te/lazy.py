"""Import a package's larger parts on first use. Most programs need few, and all pay to start."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from te.core.collector import collecting_rarely


def on_first_use(
    package: dict[str, Any], homes: Mapping[str, str], cures: Mapping[str, str] | None = None
) -> Callable[[str], Any]:
    """A module's `__getattr__`. `homes` names the module that has, or is, each attribute.

    `cures` says what to write in place of names that people expect.
    """

    def find(name: str) -> Any:
        if name not in homes:
            cure = f". Write {cures[name]}." if cures and name in cures else ""
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}{cure}")
        with collecting_rarely():
            home = importlib.import_module(homes[name])
        package[name] = (
            home if homes[name] == f"{package['__name__']}.{name}" else getattr(home, name)
        )
        return package[name]

    package["__dir__"] = lambda: sorted({*package, *homes})
    return find
