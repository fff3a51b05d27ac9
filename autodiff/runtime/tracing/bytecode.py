"""What a function's code may read, as told by its bytecode and the library that it comes from."""

import dis
import functools
import itertools
from types import CodeType
from typing import Any, NamedTuple

# Their functions depend on their arguments alone, apart from those in _IMPURE.
_PURE_LIBRARIES = frozenset(
    """te autodiff lowering numpy scipy builtins math cmath operator _operator functools _functools
    itertools collections _collections abc _abc typing types dataclasses enum numbers fractions
    ml_dtypes statistics string re copy contextlib warnings _warnings logging""".split()  # noqa: SIM905
)
_IMPURE = frozenset(
    """open input eval exec globals id __import__ load loadtxt genfromtxt fromfile memmap loadmat
    """.split()  # noqa: SIM905
)
# With one of these, code can read an attribute that it does not name.
REFLECTION = frozenset(
    """getattr hasattr vars dir __dict__ __getattribute__ __match_args__ attrgetter methodcaller
    asdict astuple format format_map parameters named_parameters buffers named_buffers children
    named_children modules named_modules get_parameter get_buffer get_submodule state_dict
    """.split()  # noqa: SIM905
)
_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


class Reads(NamedTuple):
    """Of some code, and of the functions that are defined inside it."""

    globals: tuple[str, ...]
    imports: tuple[str, ...]
    names: frozenset[str]  # all that may be attributes
    is_impure: bool
    hashes: bool  # whether it makes a set or a dict whose keys may be numbers


def is_pure_module(name: Any) -> bool:
    parts = str(name).split(".")
    is_jax_numpy = parts[0] == "jax" and "numpy" in parts
    return (parts[0] in _PURE_LIBRARIES or is_jax_numpy) and "random" not in parts


def is_pure(value: Any) -> bool:
    """Whether a function or a class is one that reads no state of its own."""
    return is_pure_module(getattr(value, "__module__", None)) and (
        getattr(value, "__name__", None) not in _IMPURE
    )


@functools.lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> Reads:
    codes = [code]
    for outer in codes:
        codes += [inner for inner in outer.co_consts if isinstance(inner, CodeType)]
    steps = [step for inner in codes for step in dis.get_instructions(inner)]
    globals_ = {step.argval: None for step in steps if step.opname in _GLOBAL_READS}
    imports = {step.argval: None for step in steps if step.opname == "IMPORT_NAME"}
    names = {name for inner in codes for name in inner.co_names}
    if any(step.opname == "MATCH_CLASS" for step in steps):
        names.add("__match_args__")
    hashes = any(itertools.starmap(_makes_table, itertools.pairwise(steps)))
    is_impure = not _IMPURE.isdisjoint(globals_)
    return Reads(tuple(globals_), tuple(imports), frozenset(names), is_impure, hashes)


def _makes_table(before: dis.Instruction, step: dis.Instruction) -> bool:
    if step.opname == "BUILD_CONST_KEY_MAP":
        return has_number_keys(before.argval)
    if isinstance(step.argval, frozenset):
        return has_number_keys(step.argval)
    return step.opname in ("BUILD_MAP", "BUILD_SET", "MAP_ADD", "SET_ADD") and bool(step.arg)


def has_number_keys(table: Any) -> bool:
    return any(isinstance(key, int | float | tuple) for key in table)
