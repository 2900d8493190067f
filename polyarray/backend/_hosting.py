"""How a Module or a traced function lives among the framework's own tools."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from polyarray._errors import BackendError
from polyarray.backend._models import Cell, Models

if TYPE_CHECKING:
    from polyarray.backend._interface import Backend


class Member(NamedTuple):
    """One array of a Module, under one of its paths."""

    name: str
    """The path, joined with dots."""
    cell: Cell
    """Reads the array, and puts another in its place. Tied members have the same holder."""
    variable: Any
    """The Variable that holds it, or `None` for a plain array."""


class Guest(Protocol):
    """A Module, as an adapter is handed it."""

    module: Any

    def members(self) -> list[Member]:
        """List its arrays of this framework, as they are now."""

    def variables(self) -> list[tuple[str, int, Any]]:
        """Give the name, the leaf's index and the Variable of each variable among its leaves."""

    def models(self) -> dict[str, Any]:
        """Map dotted paths to the framework's own models in it."""


class Program(NamedTuple):
    """A function to export. Its arguments and its result have only dicts, lists and tuples."""

    fn: Callable[..., Any]
    arguments: Callable[[list[Any]], tuple[Any, ...]]
    """Puts one value for each of `specs` into the shape of the arguments."""
    specs: list[Any]
    """The `Spec` of each array among the arguments."""
    weights: dict[str, Any]
    """If `fn` stands for a Module or a method of one, that Module's arrays by dotted path."""


class Keyed(ABC):
    """The data that a Module's flatten function gives, which knows where its children are."""

    __slots__ = ()

    @abstractmethod
    def ways(self) -> list[str]:
        """Write the way from the Module to each child in Python, as in `layers[0].w`."""


class Hosting:
    """Puts Modules and traced functions among a framework's own tools. Each part is optional."""

    models = Models()
    folder_mark: str | None = None
    """If an export is a folder, the name of a file that every such folder has."""

    def adapt(self, guest: Guest) -> Any:
        """Give the framework's own kind of model, which calls a Module and shares its variables."""
        return guest.module

    def export(self, program: Program) -> Callable[[Path], object]:
        """Give a function that writes the program to a new path, to run without polyarray."""
        raise BackendError(
            "this backend has no format for functions; pass backend='tensorflow', 'jax' or 'torch'"
        )


_DEFAULT = Hosting()


def hosting_of(backend: "Backend") -> Hosting:
    return backend.hosting or _DEFAULT
