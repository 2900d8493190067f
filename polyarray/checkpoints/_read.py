"""Checks a file's JSON description, which may be corrupt, and turns it into entries."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any

from polyarray._errors import CheckpointError, Path, located
from polyarray._tree import CONTAINER_KINDS, MAX_DEPTH
from polyarray.checkpoints._classes import NeedsLike
from polyarray.checkpoints._file import corrupt
from polyarray.checkpoints._format import ATTRIBUTED, KEYED, MODULES, OPAQUE

ARRAYS, VARIABLES = 1, 2
_FORMS = {"tensor", "value", "static", "kind", "method", "skipped"}
_TYPES: dict[str, Any] = {
    **dict.fromkeys(["tensor", "kind", "class", "method"], str),
    **dict.fromkeys(["children", "keys", "order", "text", "packed", "trains"], list),
    **dict.fromkeys(["variable", "model", "extras", "attributes", "own"], dict),
    **dict.fromkeys(["id", "ref", "tie", "of"], int),
}


@dataclasses.dataclass(eq=False, slots=True)
class Entry:
    """What a file has in one place, or in several if they held the same object."""

    fields: dict[str, Any]
    parts: Collection[tuple[Any, "Entry"]] = ()
    """A container's children, or a model's variables and extras, each with its key."""
    own: Collection[tuple[str, "Entry"]] = ()
    """The attributes of an instance of a container's subclass."""
    inner: "Entry | None" = None
    """The object of a method, or the value of an extra."""
    weights: int = 0
    """Whether it holds `VARIABLES`, or else `ARRAYS` outside any Module or plain object."""
    is_pruned: bool = False
    """Whether `rename=` took some of its parts away."""
    is_json: bool = False
    is_filled: bool = False
    """Whether it is a leaf that would pass for a static value in a Module."""

    @property
    def kind(self) -> str | None:
        return self.fields.get("kind")

    @property
    def is_code(self) -> bool:
        value = self.fields.get("value")
        is_marker = isinstance(value, dict) and "marker" in value
        return is_marker or "method" in self.fields or "skipped" in self.fields


@contextlib.contextmanager
def distrusting(path: Path = ()) -> Iterator[None]:
    """Report whatever a malformed description makes the code inside raise as corruption."""
    try:
        yield
    except NeedsLike as error:
        raise located(error, path) from None
    except CheckpointError:
        raise
    except RecursionError:
        raise corrupt("it is nested too deeply") from None
    except Exception as error:
        raise located(corrupt(f"{type(error).__name__}: {error}"), path) from error


def parse(root: Any, tensors: Collection[str], key: Callable[[Any], Any]) -> Entry:
    """Give the root's entry, and check that the entries use each of the file's tensors."""
    parser = _Parser(key)
    with distrusting():
        entry = parser.entry(root, (), None)
    if not all(x.fields for x in parser.shared.values()):
        raise corrupt("a reference points at nothing")
    used = {*parser.tensors, *parser.in_models}
    if absent := used - set(tensors):
        raise corrupt(f"it points at the missing tensor {min(absent)!r}")
    if unused := set(tensors) - used:
        raise corrupt(f"it has no place for the tensor {min(unused)!r}")
    if len(set(parser.tensors)) != len(parser.tensors):
        raise corrupt("two places share one tensor")
    return entry


class _Parser:
    def __init__(self, key: Callable[[Any], Any]) -> None:
        self._key = key
        self._leaves: list[Entry] = []
        self.shared: dict[int, Entry] = {}
        self.tensors: list[str] = []
        self.in_models: list[str] = []

    def entry(self, data: Any, path: Path, module: Entry | None) -> Entry:
        if not isinstance(data, dict | list):
            return Entry({"value": data}, is_json=True)
        assert isinstance(data, dict), "an entry is a list"
        for name, value in data.items():
            if not isinstance(value, _TYPES.get(name, object)):
                raise corrupt(f"the field {name!r} is malformed")
        if "ref" in data:
            return self.shared.setdefault(data["ref"], Entry({}))
        if "tie" in data:
            index = data["tie"]
            if not 0 <= index < len(self._leaves) or "variable" not in self._leaves[index].fields:
                raise corrupt("a tie points at no Variable")
            return self._leaves[index]
        entry = self.shared.setdefault(data["id"], Entry({})) if "id" in data else Entry({})
        if entry.fields or len(data.keys() & _FORMS) != 1:
            raise corrupt("an entry is malformed")
        entry.fields = data
        if "kind" in data:
            self._container(entry, path, module)
        elif "method" in data:
            entry.inner = self.shared.setdefault(data["of"], Entry({})) if "of" in data else module
        else:
            self._leaf(entry, path, module)
        return entry

    def _leaf(self, entry: Entry, path: Path, module: Entry | None) -> None:
        data = entry.fields
        if "static" in data:
            data["value"] = data["static"]
        else:
            self._leaves.append(entry)
            is_float = type(data.get("value")) is float and module and module.kind == "object"
            entry.is_filled = "value" in data and "variable" not in data and not is_float
        if "tensor" in data:
            self.tensors.append(data["tensor"])
            entry.weights = ARRAYS
        if "variable" in data:
            name, trainable = data["variable"]["name"], data["variable"]["trainable"]
            if not (isinstance(name, str | None) and isinstance(trainable, bool | None)):
                raise corrupt("a Variable is malformed")
        parts = []
        for name, tensor in data.get("model", {}).items():
            self.in_models += [] if tensor is None else [tensor + ""]
            parts.append((name, Entry({"skipped": True} if tensor is None else {"tensor": tensor})))
        for name, extra in data.get("extras", {}).items():
            trains = [x and x + "" for x in extra["trains"]]
            leaves, self._leaves = self._leaves, []  # A tie's index doesn't count these.
            inner = self.entry(extra["tree"], (*path, name), None)
            self._leaves = leaves
            is_skipped = "skipped" in inner.fields
            parts.append((name, inner if is_skipped else Entry({"trains": trains}, inner=inner)))
        entry.parts = parts
        entry.weights = VARIABLES if "variable" in data or "model" in data else entry.weights

    def _container(self, entry: Entry, path: Path, module: Entry | None) -> None:
        data, kind, count = entry.fields, entry.kind, len(entry.fields["children"])
        if kind not in CONTAINER_KINDS and kind not in OPAQUE:
            raise corrupt(f"there is no kind of container {kind!r}")
        if len(path) >= MAX_DEPTH:
            raise corrupt(f"it is nested more than {MAX_DEPTH} levels deep")
        with distrusting(path):
            keys = [self._key(x) for x in data["keys"]] if "keys" in data else range(count)
        if len(keys) != count or (len(set(keys)) != count and kind != "foreign"):
            raise corrupt("a container's keys don't match its children")
        order = data["order"] if kind in KEYED else data.get("order", range(count))
        if sorted(order) != list(range(count)):
            raise corrupt("a mapping's order is malformed")
        own = {name: {"static": x} for name, x in data.get("attributes", {}).items()}
        own |= data.get("own", {})
        if not all(type(x) is str for x in (keys if kind in ATTRIBUTED else ())):
            raise corrupt("an attribute's name is malformed")
        module, parts = entry if kind in MODULES else module, []
        for key, child in zip(keys, data["children"]):
            parts.append((key, self.entry(child, (*path, key), module)))
        entry.parts = [parts[index] for index in order] if kind in KEYED else parts
        entry.own = [(name, self.entry(x, (*path, name), None)) for name, x in own.items()]
        weights = max([x.weights for _, x in parts], default=0)
        entry.weights = 0 if weights == ARRAYS and kind in (*MODULES, *OPAQUE) else weights
