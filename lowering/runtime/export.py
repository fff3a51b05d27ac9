"""Write kernels as a C file and a header, which build without tegrad or Python."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lowering.backends.c.interface import Interface, header
from lowering.backends.c.standalone import standalone_c
from lowering.backends.c.text import KEYWORDS
from lowering.pipeline import lower_for
from lowering.runtime.compiler import header_directory
from lowering.target import named_cpu
from te.core.nodes import Node
from te.ir.tensor import Tensor

Folder = str | os.PathLike[str]

_MAX_NAME_CHARACTERS = 200
# Names of the compiler, of the runtime, and of what the system's headers declare beside functions.
_RESERVED = re.compile(
    r"_.*|(tg|TG|TEGRAD|omp|MAP|MADV|PROT|EXIT)_.*|.*(_t|_MAX|_MIN)|[fiu]\d+x\d+|U?INT\w+_C"
    r"|NULL|NAN|INFINITY|main|tegrad_kernel|linux|unix|errno|std|alloca|u?(int|long|short)|fd_set"
    r"|is(finite|normal|inf|nan)|signbit|fpclassify|assert|offsetof|atexit"
)


class Files(NamedTuple):
    source: Path
    header: Path


class Exported(NamedTuple):
    """A function to export, under the export's name and `suffix`. Sizes must meet `conditions`."""

    suffix: str
    about: str
    outputs: Sequence[Tensor]
    inputs: Sequence[Tensor]
    conditions: Sequence[Node] = ()


def export(
    folder: Folder, name: str, functions: Sequence[Exported], cpu: str, optimize: bool = True
) -> Files:
    require_function_name(name)
    instructions, target = named_cpu(cpu)
    interfaces = [
        Interface(
            name + suffix,
            about,
            lower_for(target if optimize else None, list(outputs), list(inputs), repeats=True),
            conditions,
        )
        for suffix, about, outputs, inputs, conditions in functions
    ]
    texts = (
        standalone_c(name, interfaces, instructions, _read_header),
        header(name, interfaces, instructions.needs),
    )
    root = Path(folder).expanduser()
    root.mkdir(parents=True, exist_ok=True)
    files = Files(root / f"{name}.c", root / f"{name}.h")
    for path, text in zip(files, texts, strict=True):
        path.write_text(text, encoding="ascii")
    return files


def require_function_name(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"An export's name is a string, such as 'smooth', but got {name!r:.80}.")
    if not (name.isascii() and name.isidentifier()) or len(name) > _MAX_NAME_CHARACTERS:
        raise ValueError(
            f"The name {name!r:.80} is no C identifier. Use up to {_MAX_NAME_CHARACTERS} ASCII "
            "letters, digits and underscores, and start with a letter."
        )
    if name in KEYWORDS or _RESERVED.fullmatch(name) or _is_in_c_library(name):
        raise ValueError(
            f"The name {name!r} is taken by C, C++ or their libraries. "
            f"Choose another, such as 'my_{name.strip('_')}_op'."
        )


def _is_in_c_library(name: str) -> bool:
    """A function named `exp` or `select` would replace the library's in the whole program."""
    import ctypes.util

    try:
        ctypes.CDLL(ctypes.util.find_library("m"))[name]  # which looks in libc too
    except (AttributeError, OSError):
        return False
    return True


def _read_header(name: str) -> str:
    return (header_directory() / name).read_text(encoding="utf-8")
