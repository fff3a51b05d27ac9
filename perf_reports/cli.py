"""The `tegrad` command. Each module in `commands` is one subcommand."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence
from typing import NoReturn

from perf_reports import commands
from perf_reports.common.errors import UsageError, printable, suggestion

_INTERRUPTED_STATUS = 130  # as shells report Ctrl-C


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="tegrad", description="Differentiate, check, cost and time operators.")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        subparser = subparsers.add_parser(
            found.name,
            help=str(module.__doc__).splitlines()[0],
            description=module.__doc__,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.configure(subparser)
        subparser.set_defaults(run=module.run)
    command = arguments[0]
    if not command.startswith("-") and command not in subparsers.choices:
        hint = suggestion(command, subparsers.choices) or " See `tegrad --help`."
        raise UsageError(f"There is no command {command!r}.{hint}")
    if command in subparsers.choices:
        return subparsers.choices[command].parse_intermixed_args(arguments[1:])
    parser.parse_args(arguments)
    parser.error("a command is needed")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        arguments = _parse((sys.argv[1:] if argv is None else argv) or ["--help"])
        return int(arguments.run(arguments))
    except UsageError as error:
        print(f"tegrad: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED_STATUS
