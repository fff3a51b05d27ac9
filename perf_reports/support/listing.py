"""Find the cases of a report."""

import fnmatch
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from perf_reports.cases import Case, Section
from perf_reports.common.errors import UsageError, suggestion
from perf_reports.common.user_files import import_file


class Entry(NamedTuple):
    section: str
    case: Case


def entries_of(path: Path | None) -> list[Entry]:
    """The cases in the `SECTIONS` of a file, or by default those of the library."""
    if path is None:
        from perf_reports.catalogue import SECTIONS

        sections: object = SECTIONS
    else:
        sections = getattr(import_file(path), "SECTIONS", None)
    if not isinstance(sections, list | tuple) or not all(isinstance(s, Section) for s in sections):
        raise UsageError(
            f"{path} must define SECTIONS, a list such as "
            '[Section("Layers", [Case("swish", swish, [(8, 64)])])].'
        )
    entries = [Entry(str(section.title), case) for section in sections for case in section.cases]
    if not entries:
        raise UsageError(f"The SECTIONS of {path} hold no cases.")
    (title, name), count = Counter((e.section, e.case.name) for e in entries).most_common(1)[0]
    if count > 1:
        raise UsageError(f"The section {title!r} has {count} cases named {name!r}. Rename them.")
    return entries


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Whether `name` contains a pattern or matches it with * and ?. With none, all names do."""
    return not patterns or any(p in name or fnmatch.fnmatchcase(name, p) for p in patterns)


def matching(entries: list[Entry], patterns: list[str], gone: Sequence[str] = ()) -> list[int]:
    """The places of the cases that match a pattern. One may match only a name that is `gone`."""
    names = [entry.case.name for entry in entries]
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in (*names, *gone)):
            raise UsageError(f"No case matches {pattern!r}.{suggestion(pattern, names)}")
    return [k for k, name in enumerate(names) if matches(name, patterns)]
