"""The exceptions, and how a message writes a path."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

Path = tuple[Any, ...]

_MOST_LINES = 12


class PolyarrayError(Exception):
    """The base of polyarray's exceptions."""

    ag_pass_through = True  # Or tf.function would raise an error of its own type in its place.


class NestError(PolyarrayError, ValueError):
    """Nests don't match, or one can't be walked, batched or rebuilt."""


class ConversionError(PolyarrayError, ValueError):
    """An array can't be moved or written as asked without changing its values."""


class CheckpointError(PolyarrayError, ValueError):
    """A checkpoint can't be written or read."""


class BackendError(PolyarrayError, RuntimeError):
    """A backend or device is missing, or can't do what was asked."""


class Problem(NamedTuple):
    """One fault in a nest."""

    path: Path
    message: str


class SchemaError(PolyarrayError, ValueError):
    """A schema is malformed, or a value doesn't fit it.

    `problems` lists every fault in the value, each with a `path` and a `message`.
    """

    def __init__(self, message: str, problems: Iterable[Problem] = ()) -> None:
        self.args = (message,)  # torch.compile can't trace a call of the base class's `__init__`.
        self.problems = tuple(problems)


# Tracebacks and pickles name them as users import them.
for _error in (PolyarrayError, *PolyarrayError.__subclasses__()):
    _error.__module__ = "polyarray"


def format_path(path: Iterable[Hashable]) -> str:
    """Write a path as in `layers[0].w`."""
    steps = [
        f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]" for key in path
    ]
    return "".join(steps).removeprefix(".") or "<root>"


def format_problems(subject: str, problems: Sequence[Problem]) -> str:
    """Lay problems out as a table that stays short however many there are."""
    shown = [(format_path(path), message) for path, message in problems[:_MOST_LINES]]
    width = min(40, max(len(path) for path, _ in shown))
    lines = [f"{len(problems)} problem{'s' * (len(problems) != 1)} in {subject}"]
    lines += [f"  {path:{width}}   {message}" for path, message in shown]
    if len(problems) > len(shown):
        lines.append(f"  ... and {len(problems) - len(shown)} more")
    return "\n".join(lines)


_Error = TypeVar("_Error", bound=PolyarrayError)


def located(error: _Error, path: Path) -> _Error:
    """Put the path in front of an error that was raised for a single array."""
    if path:
        error.args = (f"at {format_path(path)}: {error}",)
    return error
