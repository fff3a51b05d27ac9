"""Write an operator and its gradient as a C file and a header, which need no Python.

examples:
    tegrad export softmax Nx1000
    tegrad export layers.py:swish N --name swish --out src --cpu avx2
"""

import argparse
from pathlib import Path

from autodiff.runtime.export import Graph, export_graph
from lowering.target import INSTRUCTION_SETS
from perf_reports.common.errors import UsageError, one_line, printable
from perf_reports.common.operator_arguments import add_operator_arguments, operator_from
from perf_reports.common.publishing import writing_to


def configure(parser: argparse.ArgumentParser) -> None:
    add_operator_arguments(parser)
    add = parser.add_argument
    add("--name", help="of the function and its files (default: the operator's)")
    add("--out", metavar="FOLDER", type=Path, default=Path(), help="default: the current one")
    add(
        "--cpu",
        default="portable",
        help=f"what to tune for: {', '.join(INSTRUCTION_SETS)}, native, or a name such as znver4 "
        "(default: portable)",
    )
    add("--forward", action="store_true", help="leave out the gradient")


def run(arguments: argparse.Namespace) -> int:
    if arguments.size:
        raise UsageError("A named size is a parameter of the C function. To fix one, write 8x64.")
    case, traced = operator_from(arguments)
    name = case.name.rpartition(":")[2] if arguments.name is None else arguments.name
    graph = Graph(traced.outputs, traced.inputs, [] if arguments.forward else traced.varied)
    with writing_to(arguments.out):
        try:
            files = export_graph(arguments.out, name, graph, arguments.cpu)
        except OSError:
            raise
        except Exception as error:
            hint = " Give it with --name." if str(error).startswith("The name") else ""
            raise UsageError(f"{case.name} cannot be exported: {one_line(error)}{hint}") from error
    print(printable(f"Wrote {files.source} and {files.header}."))
    return 0
