"""Build exported kernels into a C or C++ program, and run it on arrays."""

import subprocess
from typing import NamedTuple

import numpy as np

from lowering.backends.c.text import stored_type

STRICT = ("-O2", "-Wall", "-Werror")
_JUNK = 77


class Toolchain(NamedTuple):
    """`main` compiles and links the caller, and `runner` goes before the program."""

    cc: tuple = ("cc",)
    main: tuple = ("cc",)
    runner: tuple = ()


PLAIN = Toolchain()


class Use(NamedTuple):
    """A call of `function`. `results` are arrays with the shapes and dtypes of its outputs."""

    function: str
    arrays: list
    results: list
    sizes: tuple = ()


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command}\n{done.stderr[:4000]}"
    return done.stdout


def compile_exports(folder, names, toolchain=PLAIN):
    run(*toolchain.cc, *STRICT, "-c", *(f"{name}.c" for name in names), cwd=folder)


def call_from_program(folder, names, uses, toolchain=PLAIN):
    """For each use, the message of its error or else its results. The exports are compiled."""
    lines = ["#include <stdio.h>", *(f'#include "{name}.h"' for name in names), "int main(void) {"]
    lines.append('FILE *in = fopen("in.bin", "rb"), *out = fopen("out.bin", "wb");')
    given = b""
    for use in uses:
        arrays = [*use.arrays, *(np.full_like(result, _JUNK) for result in use.results)]
        given += b"".join(np.asarray(array).tobytes() for array in arrays)
        lines.append("{")
        for k, array in enumerate(arrays):
            lines.append(f"static {stored_type(array.dtype.name)} a{k}[{array.nbytes + 1}];")
            lines.append(f"if (fread(a{k}, 1, {array.nbytes}, in) != {array.nbytes}) return 1;")
        arguments = ", ".join([*(f"a{k}" for k in range(len(arrays))), *map(str, use.sizes)])
        owner = max((name for name in names if use.function.startswith(name)), key=len)
        lines.append(f"int code = {use.function}({arguments});")
        lines.append(f'printf("%d %s\\n", code, {owner}_error(code));')
        for k in range(len(use.arrays), len(arrays)):
            lines.append(f"fwrite(a{k}, 1, {arrays[k].nbytes}, out);")
        lines.append("}")
    source = "main.cpp" if "++" in toolchain.main[0] else "main.c"
    (folder / source).write_text("\n".join([*lines, "return fclose(out) | fclose(in);", "}", ""]))
    (folder / "in.bin").write_bytes(given)
    objects = [f"{name}.o" for name in names]
    run(*toolchain.main, "-Wall", "-Werror", "-o", "main", source, *objects, "-lm", cwd=folder)
    printed = run(*toolchain.runner, "./main", cwd=folder).splitlines()
    answers = []
    with open(folder / "out.bin", "rb") as file:
        for use, line in zip(uses, printed, strict=True):
            found = [
                np.frombuffer(file.read(r.nbytes), r.dtype).reshape(r.shape) for r in use.results
            ]
            answers.append(found if line.startswith("0 ") else line)
    return answers
