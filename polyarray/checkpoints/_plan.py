"""What the file and `like` each have for one place in the result."""

import dataclasses
from typing import Any, NamedTuple

from polyarray._errors import Path
from polyarray._tree import Container
from polyarray.backend import Backend
from polyarray.checkpoints._format import MODULES, OPAQUE
from polyarray.checkpoints._read import ARRAYS, VARIABLES, Entry
from polyarray.state import Variable

VALUES, ALL = 1, 2


class Scope(NamedTuple):
    weights: int = ARRAYS
    """What must fit `like`: `ARRAYS` and Variables, or `VARIABLES` alone."""
    may_lack: int = 0
    """What `like` may keep if the file lacks it: `VALUES` other than arrays, or `ALL`."""
    is_opaque: bool = False
    """Whether this is in a plain object or a deque, where a nest doesn't look."""
    is_shifted: bool = False
    """Whether this is in a container of another length, so that `like` may have other code here."""
    is_guess: bool = False
    """Whether `like` lacks this place, and a similar one stands in."""
    extra_of: Backend | None = None

    def inside(self, kind: str) -> "Scope":
        if kind in (*MODULES, *OPAQUE):
            return self._replace(weights=VARIABLES, is_opaque=self.is_opaque or kind in OPAQUE)
        return self._replace(weights=ARRAYS) if kind == "foreign" and not self.is_opaque else self

    def lacking(self, level: int) -> "Scope":
        return self._replace(may_lack=max(level, self.may_lack))


@dataclasses.dataclass(eq=False, slots=True)
class Plan:
    entry: Entry | None
    old: Any
    path: Path
    scope: Scope
    part: Container | None = None
    """A container, with plans for its children and attributes, and with the data of `like`'s."""
    backend: Backend | None = None
    """That of `like`'s array or model."""
    native: Any = None
    """The framework's variable, or its cell, if it is written in place; or an extra's plan."""

    @property
    def array(self) -> Any:
        return self.old.value if isinstance(self.old, Variable) else self.old
