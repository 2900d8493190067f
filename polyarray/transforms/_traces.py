"""Traces a function so that all that it reads stays current, and finds the trace for a call."""

import contextlib
import copy
import functools
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from polyarray._errors import BackendError, Path, format_path
from polyarray._tree import (
    Carrier,
    Constant,
    Node,
    Static,
    Table,
    part_of,
    paths,
    places,
    watching_clock,
)
from polyarray.backend import Array, Backend, FlatFunction, impure
from polyarray.transforms._cache import Cache
from polyarray.transforms._chain import Chain
from polyarray.transforms._closure import Closure, Lends, UsesBulk
from polyarray.transforms._effects import Drew, is_alone, refuse_leaks, undo_changes, without_draws
from polyarray.transforms._flat import FlatCall, Frame
from polyarray.transforms._reach import Reach

_MOST_IN_A_ROW = 8


class _Again(Exception):
    """Ends a trace that has turned out to need other inputs."""


class Differs(Exception):
    """Ends a call for which a backend ran the function again, and got another form of result."""


class Trace:
    """A flat function whose last inputs are the arrays that `fn` reaches by other ways."""

    run: Any = None
    """What the backend made of it, or `None` if the function must be called as it is."""
    follows_clock = False
    """Whether its result may depend on the time, so that it serves only the present call."""
    _carrier: Carrier

    def __init__(self, reach: Reach, frame: Frame, closure: Closure, backend: Backend) -> None:
        self.flat, self._backend = FlatCall(reach.walker.fn, frame, backend, True), backend
        self.chain = Chain(backend)
        self._first: tuple[Reach, Closure] | None = reach, closure
        self.closure = weakref.ref(closure)
        """That of the present call, for which a backend may run the function again."""
        self.serves: Closure | None = None
        """The state that later calls may use it for, unless the function changed that itself."""

    def result(self, outputs: list[Array], node: Node, leaves: list[Any]) -> Any:
        """Give the function's result for a call whose arguments have this node and these leaves."""
        frame = self.flat.output
        if self._carrier.is_needed:
            frame = Frame(*self._carrier.carry(node, leaves), frame.places)
        return frame.fill(outputs)

    def __call__(self, arrays: list[Array]) -> list[Array]:
        closure, flat = self.closure(), self.flat
        assert closure is not None
        count = len(arrays) - len(closure.inputs)
        if self._first is None:
            with closure.lent(arrays[count:]):
                outputs = (again := copy.copy(flat))(arrays[:count])
            # As it may on another device. A trace has one form, so this one is given up.
            if (again.output.key(), again.changed) != (flat.output.key(), flat.changed):
                self.run = None
                raise Differs
            return outputs
        try:
            with (
                without_draws(closure.table, lambda: loan.was_left),
                watching_clock(closure.table) as reader,
                closure.lent(arrays[count:]) as loan,
            ):
                outputs = flat(arrays[:count])
        finally:
            refuse_leaks(closure.table, functools.partial(self._first[0].walk, *flat.frame[:2]))
        self.follows_clock = reader() is not None
        self._settle(*self._first, loan)
        self._carrier = Carrier(flat.frame[:2], flat.output[:2])
        has_statics = len(outputs) < len(flat.output.statics)
        self.gives_only_arrays = not (has_statics or self._carrier.is_needed)
        return outputs

    def _settle(self, reach: Reach, before: Closure, loan: Any) -> None:
        def now() -> Closure:
            return Closure(reach.walk(*self.flat.frame[:2]), self._backend, before.lends)

        after = before if before.table.holds() and before.is_current() else now()
        is_unchanged = after is before or after.users_part() == before.users_part()
        is_kept = is_unchanged and not before.table.iterates
        if reach.walker.learn(loan, before.table):
            after = now()
            if after.layout() != before.layout():
                raise _Again
        self.serves = after if is_kept and after.layout() == before.layout() else None
        self._first = None


Start = Callable[[Trace, list[Array]], Any]
"""Has a backend trace a function, given the inputs from its closure, and gives a result."""


def traced(reach: Reach, frame: Frame, backend: Backend, lends: Lends, start: Start) -> Any:
    """Trace with as many arrays for inputs as the function can take. Give the trace and result."""
    for _ in range(_MOST_IN_A_ROW):
        closure = Closure(reach.table(*frame[:2]), backend, lends)
        trace = Trace(reach, frame, closure, backend)
        try:
            return trace, start(trace, closure.arrays() or [])
        except _Again:
            continue
        except (UsesBulk, Differs):
            trace.run, trace.serves, trace._first = None, closure, None
            return trace, None
        except Exception as error:
            # It may need their values, as `float(scale)` and `np.sqrt(table)` do.
            if isinstance(error, Drew) or trace.chain.has_run or not closure.inputs:
                raise
            undo_changes(closure.table)
            fewer = (Closure(closure.table, backend, each) for each in Lends if each > lends)
            lends = next(x.lends for x in fewer if len(x.inputs) < len(closure.inputs))
    raise impure("makes new Variables at each call, and keeps them")


class Traces:
    """The traces of one function, by the kind of call and the state that it reaches."""

    def __init__(self) -> None:
        self._cache = Cache()
        self._lends = Lends.ALL
        self._in_a_row = 0
        self._last: dict[Path, Any] = {}

    def find(
        self, reach: Reach, backend: Backend, kind: Hashable, node: Node, leaves: list[Any]
    ) -> tuple[Trace | None, Closure, list[Array]]:
        """Give the trace for a call if there is one, with its closure and that one's inputs."""
        closure, arrays = reach.closure, None
        if closure is not None and (
            reach.table(node, leaves) is closure.table if reach.varies else closure.table.holds()
        ):
            arrays = closure.arrays() if closure.has_arrays else []
        if arrays is None:
            closure = self._keyed(Closure(reach.table(node, leaves), backend, self._lends))
            reach.closure, arrays = closure, closure.arrays() or []
        trace = self._cache.get((kind, closure.key))
        if trace is not None:
            self._in_a_row = 0
            if trace.closure() is not closure:
                trace.closure = weakref.ref(closure)
                trace.flat.renew(node, leaves)
        return trace, closure, arrays

    def add(
        self, reach: Reach, backend: Backend, kind: Hashable, frame: Frame, start: Start
    ) -> tuple[Trace, Any]:
        self._note_miss(reach.closure, frame)
        trace, result = traced(reach, frame, backend, self._lends, start)
        if (closure := trace.serves) is not None:
            self._lends, reach.closure = closure.lends, self._keyed(closure)
            trace.serves, kept = None, copy.copy(trace) if trace.follows_clock else trace
            if trace.follows_clock:
                kept.run = kept.serves = None
            self._cache.keep((kind, closure.key), kept)
        return trace, result

    def _keyed(self, closure: Closure) -> Closure:
        closure.key = self._cache.token(tuple(closure.tokens))
        return closure

    def _note_miss(self, closure: Closure | None, frame: Frame) -> None:
        """Name what has changed, once so many calls in a row have each been traced."""
        self._in_a_row += 1
        if closure is None or self._in_a_row not in (_MOST_IN_A_ROW - 1, _MOST_IN_A_ROW):
            return
        state = {slot.path: token for slot, token in zip(closure.table.slots, closure.tokens)}
        state |= {path: Static(leaf) for path, leaf in zip(paths(frame.node), frame.statics)}
        state |= {path: x for path, x in places(frame.node) if isinstance(part_of(x), Constant)}
        last, self._last = self._last, state if self._in_a_row < _MOST_IN_A_ROW else {}
        changed = [path for path in state if last and state[path] != last.get(path)]
        if changed and self._in_a_row == _MOST_IN_A_ROW:
            warnings.warn(
                f"{format_path(changed[0])} changes between calls, so the function has been traced "
                f"{_MOST_IN_A_ROW} times in a row; hold it in a pa.variable, or pass it as an "
                "array such as np.float32(x)",
                stacklevel=4,
            )


@contextlib.contextmanager
def as_every_run(table: Table) -> Iterator[None]:
    """Refuse a block that stands for other runs of a function, which would give other results."""
    with without_draws(table), watching_clock(table) as reader:
        yield
    if name := reader():
        raise BackendError(
            f"{name} reads the clock, and the result may depend on that, but one run of the "
            "function stands for others; read the time outside, and pass it in"
        )


def once_for_all(fn: FlatFunction, walk: Callable[[], Table], backend: Backend) -> FlatFunction:
    """Guard a body that a backend runs once, in place of once for each row or step."""

    def users_part(table: Table) -> list[Any]:
        return Closure(table, backend, Lends.ALL).users_part()

    @functools.wraps(fn, ())
    def guarded(arrays: list[Array]) -> list[Array]:
        for _ in range(2):  # A first run may fill a cache.
            table = walk()
            with as_every_run(table):
                outputs = fn(arrays)
            if table.iterates:
                break
            if table.holds() or not is_alone():
                return outputs
            refuse_leaks(table, walk)
            if users_part(walk()) == users_part(table):
                return outputs
        raise impure(
            "changed a value that it also reads, so each row or step would need its own run"
        )

    return guarded
