"""Finds the objects that a callable holds on to."""

import contextlib
import functools
import types
from typing import Any

from polyarray.backend._tracing import traced_as
from polyarray.nest._kinds import MODULE, OBJECT, VARIABLE, kind_of

_MOST_WRAPPERS = 6


@traced_as(lambda value, module: False)
def captures(value: Any, module: Any) -> bool:
    """Tell whether a callable holds `module`, or a Module or Variable among its attributes."""
    parts = [module, *vars(module).values()]
    held = [value]
    for _ in range(_MOST_WRAPPERS):
        held = list({id(x): x for outer in held if callable(outer) for x in _held(outer)}.values())
        for item in held:
            if kind_of(type(item)) in (MODULE, OBJECT, VARIABLE) and any(item is x for x in parts):
                return True
        if not held:
            break
    return False


def _held(fn: Any) -> list[Any]:
    if isinstance(fn, types.MethodType):
        return [fn.__self__]
    if isinstance(fn, functools.partial):
        return [fn.func, *fn.args, *fn.keywords.values()]
    if not isinstance(fn, types.FunctionType):
        return [getattr(fn, "__dict__", {}).get("__wrapped__")]  # As a framework's jit leaves it.
    held = list(fn.__defaults__ or ())
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # The cell is not filled yet.
            held.append(cell.cell_contents)
    return held
