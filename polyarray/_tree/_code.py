"""Reads from a function's bytecode what it may read when it runs."""

import abc
import collections
import dis
import functools
import itertools
import pathlib
import sys
import types
from typing import Any, NamedTuple

_VARIABLES = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
FILLERS = ("PRECALL", "SWAP", "EXTENDED_ARG", "PUSH_NULL", "NOP")
_ADDERS = ("append", "appendleft", "add", "extend")
_GENERATORS = ("default_rng", "RandomState", "Random")
_REFLECTIVE = {"vars", "dir", "__dict__", "__getattribute__", "attrgetter", "globals", "eval"}

ENVIRONMENT = ("environ", "environb", "getenv", "getenvb", "expandvars")
NAMESPACES = {"xp", "np", "numpy", "jnp", "tf", "torch", "mx", "ops"}

ANY = "*"
"""Stands among the attributes if the code works their names out as it runs."""


class Names(NamedTuple):
    """What one function mentions, with the functions that are written inside it."""

    variables: set[str]
    """The globals and closure cells that it reads."""
    attributes: set[str]
    """The attributes that it reads, and its strings, which `getattr` may be given."""
    texts: set[str]
    tallies: set[str]
    """The names that it adds to, as in `calls += 1` and `log.append(x)`, or only calls."""
    wholes: set[str]
    """The names that it reads other than as `name["key"]`."""
    chains: set[tuple[Any, str]]
    """Each `a.b`, and what it does to `a` by syntax, as `(a, "__iter__")`."""
    calls: set[tuple[Any, str]]
    """Each `a.b(...)`."""
    imports: set[tuple[str, int]]
    """The modules that it imports, each with its number of leading dots."""
    unseeded: set[str]
    """The kinds of random generator that it is sure to make with no seed."""
    settings: set[str]
    """The environment variables that it reads, or `ANY`."""


def no_names() -> Names:
    return Names._make(set() for _ in Names._fields)


def include(names: Names, more: Names) -> None:
    for field in Names._fields:
        getattr(names, field).update(getattr(more, field))


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> Names:
    steps = [x for x in dis.get_instructions(code) if x.opname not in FILLERS]
    names, branches = no_names(), any("JUMP" in x.opname for x in steps)
    reads: collections.Counter[tuple[bool, str]] = collections.Counter()
    steps = [steps[0], *steps, *[steps[0]] * 4]
    for index, step in enumerate(steps[1:-4], 1):
        before, after, name = steps[index - 1], steps[index + 1 : index + 9], step.argval
        is_attribute = step.opname in (*_ATTRIBUTES, "STORE_ATTR")
        is_load = step.opname in _VARIABLES + _ATTRIBUTES and step.opname != "IMPORT_FROM"
        if is_load and name in ENVIRONMENT and not is_tally(before, after):
            names.settings.add(_setting(name, steps[max(index - 2, 0) : index], after))
        if step.opname in _STORES and before.opname == "BINARY_OP" and "=" in before.argrepr:
            reads[is_attribute, name] -= 1
            names.tallies.add(name)
        elif step.opname in _VARIABLES + _ATTRIBUTES and is_tally(before, after):
            names.tallies.add(name)
        elif step.opname == "LOAD_METHOD" or "NULL|self" in step.argrepr:
            names.tallies.add(name)
            names.calls.add((before.argval, name))
            _note_use(names, step, before, after, branches)
        elif step.opname in _VARIABLES + _ATTRIBUTES:
            reads[is_attribute, name] += 1
            _note_use(names, step, before, after, branches)
        elif step.opname == "IMPORT_NAME":
            names.imports.add((name, steps[index - 2].argval))
        elif step.opname == "MATCH_CLASS":
            names.attributes.add(ANY)
        elif step.opname in ("COMPARE_OP", "CONTAINS_OP") and before.opname != "LOAD_CONST":
            names.attributes.update(["__eq__"] * (name in ("==", "!=", 0, 1)))
    for (is_attribute, name), count in reads.items():
        (names.attributes if is_attribute else names.variables).update([name] * (count > 0))
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            include(names, names_in(constant))
        elif isinstance(constant, str):
            names.attributes.update([constant] * constant.isidentifier())
            names.texts.add(constant)
    return names


def _note_use(
    names: Names,
    step: dis.Instruction,
    before: dis.Instruction,
    after: list[dis.Instruction],
    branches: bool,
) -> None:
    name, (first, second) = step.argval, after[:2]
    if step.opname in _ATTRIBUTES:
        names.chains.add((before.argval, name))
    is_key = first.opname == "LOAD_CONST" and isinstance(first.argval, str)
    if not (is_key and second.opname == "BINARY_SUBSCR"):
        names.wholes.add(name)
    if first.opname.startswith(("GET_ITER", "FORMAT", "CONVERT")):
        names.chains.add((name, "__iter__" if first.opname == "GET_ITER" else "__format__"))
    if _is_left_of_state(after):
        names.chains.add((name, "__mul__"))
    is_bare = name in _GENERATORS and first.opname == "CALL" and not first.arg
    if is_bare and (second.opname in _ATTRIBUTES or not branches):
        names.unseeded.update([name] * (second.opname != "STORE_ATTR"))
    is_computed = name in ("getattr", "hasattr") and not _is_fixed(after[1:])
    if name in _REFLECTIVE or (is_computed and first.argval not in NAMESPACES):
        names.attributes.add(ANY)


def _setting(name: str, before: list[dis.Instruction], after: list[dis.Instruction]) -> str:
    """Give the key in `environ["A"]`, `environ.get("A", x)`, `getenv("A")` or `"A" in environ`."""
    if name == "environ" and after[0].opname == "CONTAINS_OP":
        key, is_alone = before[0 if before[-1].argval == "os" else -1], True
    else:
        key, second, third = after[after[0].argval == "get" and name == "environ" :][:3]
        has_default = second.opname.startswith("LOAD") and (third.opname, third.arg) == ("CALL", 2)
        is_alone = has_default or second.opname in ("CALL", "BINARY_SUBSCR")
    is_text = key.opname == "LOAD_CONST" and isinstance(key.argval, str)
    return key.argval if is_text and is_alone and name != "expandvars" else ANY


def _is_left_of_state(after: list[dis.Instruction]) -> bool:
    """Match `a / b.c` and `a ** 2`, but neither `a * local` nor `a + 1e-8`."""
    rest = list(itertools.dropwhile(lambda x: x.opname == "LOAD_ATTR", after[1:]))
    if not (after[0].opname.startswith("LOAD") and rest and rest[0].opname == "BINARY_OP"):
        return False
    is_local = after[0].opname.startswith("LOAD_FAST") and rest[0] is after[1]
    return not is_local and (after[0].opname, rest[0].argrepr) != ("LOAD_CONST", "+")


def is_tally(before: dis.Instruction, after: list[dis.Instruction]) -> bool:
    """Match `x.append(...)`, `x[k] = ...`, `x[k] += ...` and a `next(x)` that goes unused."""
    first, second = after[0], after[1]
    if first.opname in _ATTRIBUTES:
        return first.argval in _ADDERS
    if before.argval == "next":
        return (first.opname, second.opname) == ("CALL", "POP_TOP")
    is_item = second.opname == "STORE_SUBSCR" or second.opname == after[2].opname == "COPY"
    return is_item and first.opname.startswith("LOAD")


def _is_fixed(rest: list[dis.Instruction]) -> bool:
    """Match what follows `getattr(x` in `getattr(x.y, "name")` and `getattr(x, "name", 0)`."""
    names = [x.opname for x in itertools.dropwhile(lambda x: x.opname == "LOAD_ATTR", rest[:8])]
    return names[:2] == ["LOAD_CONST", "CALL"] or names[:3] == ["LOAD_CONST"] * 2 + ["CALL"]


def package_of(module: Any) -> str:
    return str(module).partition(".")[0]


def is_library(module: Any) -> bool:
    """Tell by its name a module of an installed package from a user's own.

    One that uses polyarray is a user's, wherever it is installed.
    """
    return _is_library(package_of(module))


@functools.cache
def _is_library(package: str) -> bool:
    if package in sys.stdlib_module_names or package.split("_")[0] == "polyarray":
        return True
    module = sys.modules.get(package)
    where = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "")
    # An installer leaves its records beside a package, in whatever folder it is told to use.
    beside = pathlib.Path(where).parent.parent.glob("*.dist-info") if "__init__" in where else ()
    is_installed = "site-packages" in where or "dist-packages" in where or any(beside)
    if package == "__main__" or not is_installed:
        return False
    return not any(
        package_of(value.__name__ if type(value) is types.ModuleType else value.__module__)
        == "polyarray"
        for name, part in list(sys.modules.items())
        if package_of(name) == package and type(part) is types.ModuleType
        for value in list(vars(part).values())
        if type(value) in (types.ModuleType, types.FunctionType, abc.ABCMeta)
    )
