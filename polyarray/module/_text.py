"""Writes a Module as indented text, with repeated blocks folded and the parameters counted."""

import contextlib
import itertools
import math
import textwrap
import types
from typing import Any

from polyarray._tree import FROZEN
from polyarray.schema import format_array, inspect
from polyarray.state import Inventory, Variable

_WIDTH = 80
_BRACKETS: dict[type, tuple[str, str]] = {list: ("[", "]"), tuple: ("(", ")"), dict: ("{", "}")}


def describe(module: Any, default: Any) -> str:
    """`default` is the `__repr__` of the sub-modules that have none of their own."""
    text, variables = _Writer(default).module(module), []
    with contextlib.suppress(Exception):  # A debugger shows Modules that are half made, or cyclic.
        variables = [(x.trainable, math.prod(x.shape)) for x in Inventory(module).variables()]
    if not variables:
        return text
    trainable, frozen = [sum(n for x, n in variables if x == kind) for kind in (True, False)]
    return f"{text}  # {trainable:,} trainable and {frozen:,} frozen parameters"


class _Writer:
    def __init__(self, default: Any) -> None:
        self._default = default
        self._open: list[int] = []
        self._variables = 0

    def module(self, module: Any) -> str:
        names = sorted(name for name in vars(module) if not name.endswith("_") and name != FROZEN)
        return self._group(module, f"{type(module).__name__}(", ")", vars(module), names, "{}=")

    def _value(self, value: Any) -> str:
        cls = type(value)
        if id(value) in self._open:
            return "..."
        if cls is types.MethodType and id(value.__self__) in self._open:
            return f"<its method {getattr(value, '__name__', '')}>"
        if cls.__repr__ is self._default:
            return self.module(value)
        if cls in _BRACKETS:
            start, end = _BRACKETS[cls]
            if cls is dict:
                return self._group(value, start, end, value, list(value), "{!r}: ")
            return self._group(value, start, end, value, range(len(value)), "")
        self._variables += isinstance(value, Variable)
        found = inspect(value)
        if found is not None and found.backend is not None and found.shape:
            return format_array(found.dtype, found.shape, {})
        return repr(value)

    def _group(self, holder: Any, start: str, end: str, parts: Any, keys: Any, label: str) -> str:
        """Give one line if that is short and has no Variables, else a line for each part."""
        before = self._variables
        self._open.append(id(holder))
        items = [label.format(key) + self._value(parts[key]) for key in keys]
        self._open.pop()
        line = start + ", ".join(items) + "," * (start == "(" and len(items) == 1) + end
        if self._variables == before and len(line) <= _WIDTH and "\n" not in line:
            return line
        runs = [(len(list(same)), item) for item, same in itertools.groupby(items)]
        lines = [f"{count} x {item}," if count > 1 else f"{item}," for count, item in runs]
        return "\n".join([start, textwrap.indent("\n".join(lines), "  "), end])
