"""`OP [SHAPE ...]` on the command line, for every command that looks at one operator."""

import argparse
import ast
import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from perf_reports.cases import Case, Input, Traced
from perf_reports.common.errors import UsageError, one_line, suggestion
from perf_reports.common.user_files import import_file


def add_operator_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", metavar="OP", help="a name in te.ops, or FILE.py:function")
    parser.add_argument(
        "shapes",
        metavar="SHAPE",
        nargs="*",
        default=[],
        help='one for each input: 8x64, 8,64, "(8, 64)", Nx64, 100:int32 '
        "(a library operator has usual ones)",
    )
    for flag, metavar, meaning in (
        ("--set", "OPTION=VALUE", "pass a keyword argument, such as axis=0 (repeatable)"),
        ("--size", "NAME=VALUE", "give a symbolic size a value, such as N=1000 (repeatable)"),
    ):
        parser.add_argument(flag, metavar=metavar, action="append", default=[], help=meaning)


def operator_from(arguments: argparse.Namespace) -> tuple[Case, Traced]:
    """The operator that the arguments name, and its graph. `case.sizes` has only given sizes."""
    try:
        inputs = [Input.of(text) for text in arguments.shapes]
    except ValueError as error:
        raise UsageError(error) from None
    options, sizes = dict(map(_assignment, arguments.set)), dict(map(_assignment, arguments.size))
    if ":" in arguments.op or arguments.op.endswith(".py"):
        case = Case(arguments.op, user_function(arguments.op), inputs, options=options)
    else:
        case = _library_case(arguments.op, inputs, options)
    case = replace(case, sizes=sizes)
    _require_fitting_arguments(case)
    try:
        traced, known = case.trace(), replace(case, sizes={}).trace().sizes
    except Exception as error:
        raise UsageError(f"{case.name} cannot be built: {one_line(error)}") from error
    for name in sizes:
        if name not in known:
            raise UsageError(f"No shape has a size named {name}.{suggestion(name, known)}")
    return case, traced


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise UsageError(f"Expected NAME=VALUE, such as axis=0, but got {text!r}.")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def user_function(text: str) -> Callable[..., Any]:
    path, _, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    module = import_file(Path(path))
    own = [
        key
        for key, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module.__name__
    ]
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        problem = f"{path} has no function {name!r}." if name else f"Write {path}:function."
        listing = f" It defines: {', '.join(own)}." if own else ""
        raise UsageError(problem + (suggestion(name, own) or listing))
    return function


def _library_case(name: str, inputs: list[Input], options: dict[str, Any]) -> Case:
    """The operator's row of the support report, with what the user gave in place of its own."""
    from perf_reports.catalogue import SECTIONS

    cases = {case.name: case for section in SECTIONS for case in section.cases}
    if name not in cases:
        hint = suggestion(name, cases) or " For one of your own, write FILE.py:function."
        raise UsageError(f"te.ops has no operator {name!r}.{hint}")
    case = cases[name]
    if not inputs and not options:
        return case
    case = replace(case, reference=None)  # it knows only the row's own shapes and options
    if not inputs:
        return replace(case, options={**case.options, **options})
    parameters = inspect.signature(case.operator).parameters
    needed = {
        key: value
        for key, value in case.options.items()
        if key in parameters and parameters[key].default is inspect.Parameter.empty
    }
    for position, usual in enumerate(map(Input.of, case.inputs[: len(inputs)])):
        given = inputs[position]
        inputs[position] = Input(
            given.shape, given.dtype or usual.dtype, usual.in_range, fixed=usual.fixed
        )
    return replace(case, inputs=inputs, options=needed | options)


def _require_fitting_arguments(case: Case) -> None:
    signature = inspect.signature(case.operator)
    try:
        signature.bind(*case.inputs, **case.options)
    except TypeError as error:
        unknown = [key for key in case.options if key not in signature.parameters]
        hint = suggestion(unknown[0], signature.parameters) if unknown else ""
        raise UsageError(
            f"{case.name}({', '.join(signature.parameters)}): {error}."
            + (hint or " Give a SHAPE for each tensor, and --set OPTION=VALUE for the rest.")
        ) from None
