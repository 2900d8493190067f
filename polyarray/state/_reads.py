"""Notes what a function reads from Variables and Modules while it is traced.

The same hook lends the function a traced array for a Variable's value. It answers only the thread
that is tracing, so no Variable ever holds a tracer, and it is in place only while a trace runs.
"""

import contextlib
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Self

from polyarray.backend import Array, traced_as
from polyarray.state._variable import Variable

_current: ContextVar["Reads | None"] = ContextVar("polyarray_reads", default=None)
_lock = threading.Lock()
_running: set["Reads"] = set()
_classes: list[Any] = [Variable]


def note_reads_of(cls: type) -> None:
    _classes.append(cls)


def is_noting_reads() -> bool:
    return _current.get() is not None


class Reads:
    """A `with` block in which each of some Variables seems to hold another array."""

    def __init__(self, variables: list[Variable], arrays: list[Array]) -> None:
        self._lent = dict(zip(map(id, variables), arrays))
        self._outer = _current.get()
        self._names: dict[int, tuple[weakref.ref[Any], set[str]]] = {}

    def __enter__(self) -> Self:
        with _lock:
            for cls in () if _running else _classes:
                cls.__getattribute__ = _read
            _running.add(self)
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        with _lock:
            _running.remove(self)
            for cls in () if _running else _classes:
                del cls.__getattribute__

    def found(self) -> list[tuple[Any, set[str]]]:
        """Give each object that was read and is still alive, with the names that were asked for."""
        alive = [(reference(), names) for reference, names in self._names.values()]
        return [(subject, names) for subject, names in alive if subject is not None]


@traced_as(lambda subject, name: object.__getattribute__(subject, name))
def _read(subject: Any, name: str) -> Any:
    reads = _current.get()
    while reads is not None:
        noted = reads._names.get(id(subject))
        if noted is None or noted[0]() is not subject:
            noted = reads._names[id(subject)] = weakref.ref(subject), set()
        noted[1].add(name)
        if name == "_value" and id(subject) in reads._lent:
            return reads._lent[id(subject)]
        reads = reads._outer
    return object.__getattribute__(subject, name)


@contextlib.contextmanager
def unnoted() -> Iterator[None]:
    """Run code that a trace doesn't record, and that so sees the Variables as they are."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)
