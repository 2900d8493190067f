"""Keeps the table of state of a function's calls, and walks again only when a slot has changed."""

import operator
import weakref
from typing import Any

from polyarray._tree import Loan, Node, Objects, Table, current_loan
from polyarray.backend import (
    Backend,
    active_backends,
    framework,
    is_traced,
    native_owner,
    numeric_owner,
)
from polyarray.state import Variable


class Walker:
    """Walks one function, together with the objects among its arguments."""

    def __init__(self, fn: Any) -> None:
        self.fn = fn
        self._whole: set[type] = set()
        self._strays: weakref.WeakKeyDictionary[Variable, None] = weakref.WeakKeyDictionary()
        self.reaches: weakref.WeakSet[Reach] = weakref.WeakSet()

    def walk(self, objects: Objects, node: Node, leaves: list[Any]) -> Table:
        strays = list(self._strays)  # The compiler of torch 2.11 fails to unpack a weak dict.
        roots = [self.fn, *objects.all_in(node, leaves), *strays]
        return Table(*roots, reach="call", paths=[(), *objects.paths], whole=self._whole)

    def learn(self, loan: Loan, table: Table) -> bool:
        """Take in what a run has shown that the code doesn't, and tell whether that is anything.

        A nest may have taken all of an object apart, or a library may have handed out a Variable.
        """
        whole = {cls for key, cls in loan.opened.items() if table.has(key)} - self._whole
        strays = [x for x in loan.read if not table.has(id(x)) and _is_concrete(x)]
        self._whole |= whole
        self._strays.update(dict.fromkeys(strays))
        return bool(whole or strays)


def _is_concrete(variable: Variable) -> bool:
    backend = numeric_owner(variable._value)
    return backend is not None and not is_traced(variable._value)


class Reach:
    """What one kind of call reaches, beside the arrays of its arguments."""

    _objects: Objects

    def __init__(self, walker: Walker) -> None:
        self.walker = walker
        self._kept: tuple[Table, list[Any]] | None = None
        self.closure: Any = None
        """What `jit` has made of the table."""
        self.readers: Any = None
        """What an eager derivative has found of NumPy in the function's code."""
        self.varies = False
        """Whether the calls may differ in the objects among their arguments."""

    def table(self, node: Node, leaves: list[Any]) -> Table:
        kept = self._kept
        if kept is not None and kept[0].holds():
            if not kept[1] or all(
                map(operator.is_, self._objects.varying_in(node, leaves), kept[1])
            ):
                return kept[0]
        elif kept is not None and current_loan.get() is None:
            for reach in list(self.walker.reaches):  # Their tables would keep the old state alive.
                reach._kept = reach.closure = None
        return self.walk(node, leaves)

    def walk(self, node: Node, leaves: list[Any]) -> Table:
        if not hasattr(self, "_objects"):
            self._objects = Objects(node, leaves)
            self.varies = bool(self._objects.varying)
            self.walker.reaches.add(self)
        table = self.walker.walk(self._objects, node, leaves)
        if current_loan.get() is None:  # Or it holds traced arrays.
            self._kept, self.closure = (table, self._objects.varying_in(node, leaves)), None
        return table

    def backend(self, node: Node, leaves: list[Any]) -> Backend | None:
        """Give the framework that holds the state, if just one does."""
        if not self._kept and not any(framework(backend) for _, backend in active_backends()):
            return None
        table = self.table(node, leaves)
        values = [x.value if isinstance(x, Variable) else x for x in table.samples]
        found = {x for x in map(native_owner, values) if x is not None}
        return found.pop() if len(found) == 1 else None
