"""Where a tensor's name comes from: the user's source, or another tensor.

    score = te.compute(...)     is named "score", and has this line as its site
    "dscore_part"               is derived from "score", and follows it if that becomes "score_1"

A name is a `str`, so a pass that reuses one for a slice or a copy keeps all this unasked. None of
it is stored in a pickle, or decides a cache's key.
"""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")
Span = tuple[int | None, ...]  # first line, last line, first column, last column

_RETURNED = ""
_LIBRARY = ("te.", "contextlib.", "functools.")  # which work for whoever called them
_FRONT_END = ("te.frontend.", "te.ir.")  # which hand on the tensor that they make
_NOT_USERS = ("autodiff.", "lowering.", "perf_reports.cases.", "torch.", "jax.")

_source: ContextVar[Name | None] = ContextVar("the name that others derive from", default=None)


class Name(str):
    """`site` is the user's "file.py:14", or empty. A name with a `parent` contains its text."""

    __slots__ = ("parent", "site")

    parent: Name | None
    site: str

    def __new__(cls, text: str, parent: Name | None = None, site: str = "") -> Name:
        name = super().__new__(cls, text)
        name.parent, name.site = parent, site
        return name

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def as_name(text: str, parent: str | None = None) -> Name:
    """`text`, as the name of a tensor that is made for the one named `parent`."""
    if isinstance(text, Name):
        return text
    source = _source.get()
    parent = as_name(parent) if parent is not None else source
    if parent is None:
        return Name(text, None, _site())
    if text == parent:
        return parent
    return Name(text, parent if parent and parent in text else None, (source or parent).site)


def site_of(names: Iterable[str]) -> str:
    """The user's lines behind the tensors of these names."""
    return ", ".join(dict.fromkeys(filter(None, (getattr(name, "site", "") for name in names))))


@contextmanager
def deriving_from(name: str) -> Iterator[None]:
    """New tensors are made for the one of this name, and their cost falls on its line."""
    token = _source.set(as_name(name))
    try:
        yield
    finally:
        _source.reset(token)


def name_or(given: Any, default: str) -> str:
    """The name that the user gave, or else the variable that takes the result, or `default`."""
    return (assigned_name() or default) if given is None else str(given)


def named_as_assigned(result: Result, since: int) -> Result:
    """A tensor that an operator has made, after the serial `since`, takes its variable's name."""
    if getattr(result, "serial", -1) > since and (name := assigned_name()):
        result.name = as_name(name)  # type: ignore[attr-defined]
    return result


def assigned_name() -> str | None:
    """What the user's code calls the value that the front end is making for it.

    One that is returned has the name that the caller gives it, or else that of the function.
    """
    frame, function = _first_outside(_FRONT_END), None
    while frame is not None and not _module(frame).startswith(_LIBRARY + _NOT_USERS):
        name = _target(frame.f_code, frame.f_code.co_filename, frame.f_lasti)
        if name != _RETURNED:
            return name or function
        function = function or frame.f_code.co_name.strip("_")
        frame = frame.f_back
    return function


def _site() -> str:
    frame = _first_outside(_LIBRARY)
    if frame is None or _module(frame).startswith(_NOT_USERS):
        return ""
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def _module(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}."


def _first_outside(packages: tuple[str, ...]) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and _module(frame).startswith(packages):
        frame = frame.f_back
    return frame


@functools.lru_cache(maxsize=4096)
def _target(code: CodeType, filename: str, instruction: int) -> str | None:
    """Code objects from two files may be equal, so the file is part of the key."""
    span = next(itertools.islice(code.co_positions(), instruction // 2, None), ())
    return _targets("".join(linecache.getlines(filename))).get(span)


@functools.lru_cache(maxsize=32)
def _targets(source: str) -> dict[Span, str]:
    """The name that takes each expression that is assigned, and each that is returned."""
    found: dict[Span, str] = {}

    def note(value: ast.expr, name: str) -> None:
        found[value.lineno, value.end_lineno, value.col_offset, value.end_col_offset] = name

    def assign(target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            if len(target.elts) == len(value.elts):
                for pair in zip(target.elts, value.elts, strict=True):
                    assign(*pair)
        elif name := getattr(target, "id", getattr(target, "attr", "")).strip("_"):
            note(value, name)

    try:
        with warnings.catch_warnings(action="ignore"):  # Python has already given them once
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # the file has changed, or is a template
        return {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            assign(node.targets[0], node.value)
        elif isinstance(node, ast.AnnAssign | ast.NamedExpr) and node.value:
            assign(node.target, node.value)
        elif isinstance(node, ast.Return) and node.value:
            note(node.value, _RETURNED)
    return found
