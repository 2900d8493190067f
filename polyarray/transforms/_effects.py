"""Calls a function, and refuses the effects that a trace would have once and then lose."""

import contextlib
import functools
import operator
import pickle
import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from polyarray._errors import BackendError, format_path
from polyarray._tree import FILLED, Table, engine, is_library, is_model, layer_classes, parts_in
from polyarray.backend import Backend, impure, is_traced, numeric_owner
from polyarray.module import Module
from polyarray.state import LOSS, Watch, cell_of, in_transform
from polyarray.transforms._chain import is_beyond_jit
from polyarray.transforms._transients import attach, is_module, modules_in


class Change(NamedTuple):
    """A new value for a statistic of a framework's own model."""

    model: int
    """Its position among the models of the arguments."""
    name: str
    array: Any


def models_in(tree: Any) -> list[Any]:
    return list(filter(is_model, engine().flatten(tree, is_model)[0]))


def refuse_changes(changes: list[Change]) -> None:
    for change in [x for x in changes if not x.name.startswith(LOSS)]:
        raise impure(
            f"updated a model's {change.name}, which only jit, grad, remat and a loop's carry "
            "pass on; call the model in evaluation mode"
        )


def call_pure(
    fn: Callable[..., Any],
    arguments: dict[str, Any],
    backend: Backend,
    changes: list[Change] | None = None,
    is_jit: bool = False,
) -> Any:
    """Call `fn` with `arguments["args"]` and `arguments["kwargs"]`, which are its own copies.

    The statistics that their models update are added to `changes`, or without that, refused.
    """
    modules, leaves = modules_in(arguments)
    attach(modules, arguments)
    watches = [Watch(x) for x in filter(callable, leaves) if is_model(x)]
    is_whole = (lambda part: is_module(part) or is_model(part)) if watches else is_module
    before = [_state(module, is_whole) for module in modules]
    contents = _outermost(arguments) if layer_classes else []
    token, beyond = in_transform.set(backend), is_beyond_jit.set(is_beyond_jit.get() or not is_jit)
    try:
        result = fn(*arguments["args"], **arguments["kwargs"])
    except Exception as error:
        if message := backend.explain(error):
            raise BackendError(message) from error
        raise
    finally:
        in_transform.reset(token)
        is_beyond_jit.reset(beyond)
    for module, old in zip(modules, before):
        new = _state(module, is_whole)
        for name in sorted({*old, *new}):
            if name not in old or name not in new or not _same(old[name], new[name]):
                raise impure(f"changed {type(module).__name__}.{name}")
    for layer, old in contents:
        is_same = _same(old, (layer, *engine().flatten(layer, None)))
        if not is_same and id(layer) not in parts_in(result):
            raise impure(f"changed the {type(layer).__name__} that it was given")
    for index, watch in enumerate(watches):
        found = [Change(index, name, array) for name, array in watch.changes().items()]
        (refuse_changes if changes is None else changes.extend)(found)
    return result


def _outermost(tree: Any) -> list[tuple[Any, Any]]:
    """Give each model that is a tree, as NNX's are, and is in no Module, with its contents."""
    parts = engine().flatten(tree, lambda x: is_module(x) or id(type(x)) in layer_classes)[0]
    return [(x, (x, *engine().flatten(x, None))) for x in parts if id(type(x)) in layer_classes]


def _state(module: Module, is_whole: Any) -> dict[str, tuple[Any, list[Any], Any]]:
    """Give each attribute with the contents of its containers, down to sub-modules."""
    return {
        name: (value, *engine().flatten(value, is_whole))
        for name, value in vars(module).items()
        if name != FILLED
    }


def _same(old: tuple[Any, list[Any], Any], new: tuple[Any, list[Any], Any]) -> bool:
    return old[0] is new[0] and old[2] == new[2] and all(map(operator.is_, old[1], new[1]))


_RUNNERS = {"Timer.run", "_WorkItem.run"}
"""A thread in one of these may come to a user's code at any moment."""


def is_alone() -> bool:
    """Tell whether no other thread is running a user's code, and so may share its state."""
    own = threading.get_ident()
    return all(
        is_library(frame.f_globals.get("__name__")) and frame.f_code.co_qualname not in _RUNNERS
        for thread, top in sys._current_frames().items()
        if thread != own
        for frame, _ in traceback.walk_stack(top)
    )


class Drew(BackendError):
    """The error for noise that would be drawn once, for every call."""

    def __init__(self, source: str) -> None:
        super().__init__(
            f"the function draws from {source}, but it is traced once, so the noise would never "
            "change; pass in a key and draw with polyarray.random, or pass the noise in"
        )


@contextlib.contextmanager
def without_draws(table: Table, excused: Callable[[], bool] = bool) -> Iterator[None]:
    """Refuse a block that draws from a generator in the table, or from a process-wide one."""
    for kind in table.names.unseeded:
        raise Drew(f"a new {kind}()")
    streams = [(format_path(x.path), x.value) for x in table.streams]
    streams += [("np.random", np.random), ("random", random)]
    ways = [_ways_to_state(stream) for _, stream in streams]
    before = [get() for get, _ in ways]
    yield
    for (name, stream), (get, put), old in zip(streams, ways, before):
        if pickle.dumps(get()) == pickle.dumps(old):
            continue
        # Another thread, or a bridged function, may be the one that drew.
        is_named = stream is np.random and not table.names.chains.isdisjoint(_NUMPYS_STREAM)
        if is_named or table.has(id(stream)) or (not excused() and is_alone()):
            put(old)
            raise Drew(name)


_NUMPYS_STREAM = {("np", "random"), ("numpy", "random")}


def _ways_to_state(stream: Any) -> tuple[Callable[[], Any], Callable[[Any], object]]:
    if isinstance(stream, random.SystemRandom):  # It has none, and is there to be drawn from.
        return stream.random, bool
    if hasattr(stream, "getstate"):
        return stream.getstate, stream.setstate
    if hasattr(stream, "get_state"):
        return functools.partial(stream.get_state, legacy=False), stream.set_state
    bits = getattr(stream, "bit_generator", stream)
    return lambda: bits.state, functools.partial(setattr, bits, "state")


def refuse_leaks(before: Table, walk: Callable[[], Table]) -> None:
    """Take back any traced array that a function has left in a place that it reads."""
    if before.holds():
        return
    old = {slot.path: slot for slot in reversed(before.slots)}
    known, leaks = {id(slot.value) for slot in before.slots}, {}
    for slot in walk().slots:
        if (
            id(slot.value) in known
            or numeric_owner(slot.value) is None
            or not is_traced(slot.value)
        ):
            continue
        # A library may keep a traced array for itself, but not as the value of a variable.
        if not slot.in_library or (slot.parent is not None and cell_of(slot.parent.value)):
            while slot.parent is not None and id(slot.parent.value) not in known:
                slot = slot.parent
            leaks[slot.path] = slot
    for path, slot in reversed(leaks.items()):
        slot.restore(old.get(path))
    for path in leaks:
        raise impure(f"assigned to {format_path(path)}")


def undo_changes(table: Table) -> None:
    """Put back the numbers that a failed run has changed, before the function runs again."""
    for slot in table.slots if not table.holds() and is_alone() else ():
        if slot.role == "number" and slot.write is not None and not slot.in_library:
            with contextlib.suppress(IndexError):  # A list may have shrunk.
                slot.write(slot.value)
