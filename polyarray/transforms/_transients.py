"""Hands a transformed function the transient attributes that it reads, which a rebuild drops.

They travel as one more argument, with an entry for each Module of the call. So their arrays are
inputs, their Variables keep their ties, and a change to one is refused like any other.
"""

import functools
from collections.abc import Callable
from typing import Any

from polyarray._errors import BackendError
from polyarray._tree import FILLED, Table, engine, is_model
from polyarray.backend import numeric_owner
from polyarray.module import Module
from polyarray.state import Inventory

KEY = "transients"

is_module = functools.partial(type.__instancecheck__, Module)  # An ABC's own check is slow.


def modules_in(tree: Any) -> tuple[list[Module], list[Any]]:
    """List a nest's Modules, and its leaves, among which is each model that can be called."""
    modules: list[Module] = []

    def note(part: Any) -> bool:
        if part is tree:  # The accelerator may give up halfway, and Python start again.
            modules.clear()
        if is_module(part):
            modules.append(part)
        return callable(part) and is_model(part)

    return modules, engine().flatten(tree, note)[0]


def _is_transient(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and name != FILLED


def have_transients(modules: list[Module]) -> bool:
    return any(_is_transient(name) for module in modules for name in vars(module))


def _read(module: Module, table: Table) -> dict[str, Any]:
    return {k: x for k, x in vars(module).items() if _is_transient(k) and table.may_read(k)}


def add_transients(tree: dict[str, Any], modules: list[Module], table: Table) -> bool:
    """Add the argument to a call, and tell whether it has more attributes than before.

    An entry is a Module's attributes, or the index of an earlier entry for the same Module.
    """
    modules, firsts, entries = list(modules), dict[int, int](), list[Any]()
    for index, module in enumerate(modules):  # An attribute may hold more Modules.
        first = firsts.setdefault(id(module), index)
        entries.append(_read(module, table) if first == index else first)
        modules += modules_in(entries[-1])[0]
    if _count(entries) <= _count(tree.get(KEY, [])):
        return False
    for module, entry in zip(modules, entries):
        for name, value in entry.items() if isinstance(entry, dict) else ():
            if _leads_back(value, modules):
                raise BackendError(
                    f"at {type(module).__name__}.{name}: this transient attribute leads back to "
                    "the Module by a way that a transform can't rebuild, so it would use the old "
                    "Variables; make it a method"
                )
    tree[KEY] = entries
    return True


def _count(entries: list[Any]) -> int:
    return sum(len(entry) for entry in entries if isinstance(entry, dict))


def _leads_back(value: Any, modules: list[Module]) -> bool:
    leaves = engine().flatten(value, None)[0]
    closed = [x for x in leaves if not (numeric_owner(x) or isinstance(x, (int, float, str)))]
    tables = [Table(x, reach="data" if callable(x) else "held") for x in closed if x is not None]
    own = [*modules, *Inventory(modules).variables()] if tables else []
    return any(table.has(id(x)) for table in tables for x in own)


def without_gradients(given: dict[str, Any], call: dict[str, Any]) -> dict[str, Any]:
    """Make a user's tangents or gradients a nest like a call's arguments."""
    return {**given, KEY: None} if KEY in call else given


def attach(modules: list[Module], arguments: dict[str, Any]) -> None:
    """Give the rebuilt Modules of a call their attributes back."""
    entries = arguments.get(KEY, ())
    for module, entry in zip(modules, entries):
        vars(module).update(entry if isinstance(entry, dict) else entries[entry])


def refuse_transients(tree: Any, walk: Callable[[], Table], where: str) -> None:
    """Refuse to rebuild Modules without attributes that the function may read."""
    modules = modules_in(tree)[0]
    table = walk() if have_transients(modules) else None
    for module in modules:
        for name in () if table is None else _read(module, table):
            raise BackendError(
                f"at {type(module).__name__}.{name}: the function reads this transient attribute, "
                f"which a Module loses {where}; close over the Module, or pass the value itself"
            )
