"""Calls a function, and refuses the changes that a trace would silently lose."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from polyarray._errors import BackendError
from polyarray._tree import FILLED, engine
from polyarray.backend import Backend, impure
from polyarray.module import Module
from polyarray.state import in_transform


def call_pure(fn: Callable[..., Any], arguments: dict[str, Any], backend: Backend) -> Any:
    """Call `fn` with `arguments["args"]` and `arguments["kwargs"]`, which are its own copies."""
    modules: list[Module] = []

    def note(part: Any) -> None:
        if _is_module(part):
            modules.append(part)

    engine().flatten(arguments, note)
    before = [_state(module) for module in modules]
    token = in_transform.set(backend)
    try:
        result = fn(*arguments["args"], **arguments["kwargs"])
    except Exception as error:
        if backend.loops.needed_a_value(error):
            raise BackendError(
                "Python needs the value of something that is traced, as an `if` or a `while` "
                "does; choose with pa.cond or xp.where, and loop with pa.scan or pa.while_loop"
            ) from error
        raise
    finally:
        in_transform.reset(token)
    for module, old in zip(modules, before):
        new = _state(module)
        for name in sorted({*old, *new}):
            if name not in old or name not in new or not _same(old[name], new[name]):
                raise impure(f"changed {type(module).__name__}.{name}")
    return result


def _state(module: Module) -> dict[str, tuple[Any, list[Any], Any]]:
    """Give each attribute with the contents of its containers, down to sub-modules."""
    return {
        name: (value, *engine().flatten(value, _is_module))
        for name, value in vars(module).items()
        if name != FILLED
    }


_is_module = functools.partial(type.__instancecheck__, Module)  # An ABC's own check is slow.


def _same(old: tuple[Any, list[Any], Any], new: tuple[Any, list[Any], Any]) -> bool:
    return old[0] is new[0] and old[2] == new[2] and all(map(operator.is_, old[1], new[1]))
