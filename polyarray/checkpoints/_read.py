"""Checks a file's JSON description, which may be corrupt, and turns it into a structure."""

import contextlib
import dataclasses
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from polyarray._errors import CheckpointError, Path, located
from polyarray._tree import (
    CONTAINER_KINDS,
    MAX_DEPTH,
    Constant,
    Container,
    Leaf,
    Method,
    Node,
    Tie,
    container_kind,
    node_of,
    python_engine,
)
from polyarray.checkpoints import _values
from polyarray.checkpoints._classes import ClassFinder, NeedsLike, needs_like
from polyarray.checkpoints._file import corrupt
from polyarray.checkpoints._format import BUILT_IN
from polyarray.schema import NestSchema

Entry = dict[str, Any]


class Contents(NamedTuple):
    """What a file holds, as far as that can be told without its classes."""

    leaves: list[tuple[Path, Entry]]
    by_path: dict[Path, Entry]
    """Also the other paths of tied Variables, and the variables and extras of native models."""


@contextlib.contextmanager
def distrusting() -> Iterator[None]:
    """Report whatever a malformed description makes the code inside raise as corruption."""
    try:
        yield
    except CheckpointError:
        raise
    except RecursionError:
        raise corrupt("it is nested too deeply") from None
    except Exception as error:
        raise corrupt(f"{type(error).__name__}: {error}") from error


class Description:
    def __init__(self, root: Entry, classes: ClassFinder) -> None:
        self._root = root
        self._classes = classes

    def contents(self, tensors: list[str] | None = None) -> Contents:
        """List the leaves, and check that they use each of the file's tensors, if given."""
        found = Contents([], {})
        self._list(self._root, (), found)
        if tensors is None:
            return found
        leaves = [entry for _, entry in found.leaves]
        for extra in [entry for entry in found.by_path.values() if "tree" in entry]:
            leaves += [entry for _, entry in self.inner(extra["tree"]).contents().leaves]
        own = [entry["tensor"] for entry in leaves if "tensor" in entry]
        used = {*own, *[entry["tensor"] for entry in found.by_path.values() if "tensor" in entry]}
        if absent := used - set(tensors):
            raise corrupt(f"it points at the missing tensor {min(absent, key=str)!r}")
        if unused := set(tensors) - used:
            raise corrupt(f"it has no place for the tensor {min(unused)!r}")
        if len(set(own)) != len(own):
            raise corrupt("two places share one tensor")
        return found

    def inner(self, root: Entry) -> "Description":
        return Description(root, self._classes)

    def _list(self, entry: Entry, path: Path, found: Contents) -> None:
        for name, tensor in entry.get("model", {}).items():
            found.by_path[(*path, name)] = {"tensor": tensor}
        for name, extra in entry.get("extras", {}).items():
            trains = [x if x is None else str(x) for x in extra["trains"]]
            found.by_path[(*path, name)] = {"tree": extra["tree"], "trains": trains}
        if "tensor" in entry or "value" in entry:
            found.leaves.append((path, entry))
            found.by_path[path] = entry
        elif "tie" in entry:
            index = entry["tie"]
            known = type(index) is int and 0 <= index < len(found.leaves)
            if not known or "variable" not in found.leaves[index][1]:
                raise corrupt("a tie points at no Variable")
            found.by_path[path] = found.leaves[index][1]
        elif "static" not in entry and "method" not in entry:
            if len(path) == MAX_DEPTH:
                raise corrupt(f"it is nested more than {MAX_DEPTH} levels deep")
            for key, child in zip(self._keys(entry, path), entry["children"]):
                self._list(child, (*path, key), found)

    def _keys(self, entry: Entry, path: Path) -> tuple[Any, ...]:
        count = len(entry["children"])
        if "keys" not in entry:
            return tuple(range(count))
        keys = tuple([self.value(key, path) for key in entry["keys"]])
        if len(keys) != count or (entry["kind"] != "foreign" and len(set(keys)) != count):
            raise corrupt("a container's keys don't match its children")
        return keys

    def value(self, data: Any, path: Path, with_classes: bool = True) -> Any:
        try:
            return _values.decode(data, self._classes if with_classes else None, self._nest_schema)
        except NeedsLike as error:
            raise located(error, path) from None

    def _nest_schema(self, root: Entry) -> NestSchema:
        inner = self.inner(root)
        leaves = [self.value(entry["value"], ()) for _, entry in inner.contents([]).leaves]
        return NestSchema(python_engine().unflatten(inner.node(), leaves))

    def node(self) -> Node:
        """Give the structure, once `contents` has passed. This needs the classes."""
        return self._node(self._root, (), None)

    def _node(self, entry: Entry, path: Path, module: type | None) -> Node:
        if "tensor" in entry or "value" in entry:
            if "variable" not in entry:
                return node_of(Leaf())
            name, trainable = entry["variable"]["name"], entry["variable"]["trainable"]
            if not (isinstance(name, str | None) and isinstance(trainable, bool)):
                raise corrupt("a Variable is malformed")
            return node_of(Leaf((name, trainable)))
        if "tie" in entry:
            return node_of(Tie(entry["tie"]))
        if "static" in entry:
            return node_of(Constant(self.value(entry["static"], path)))
        if "method" in entry:
            function = getattr(module, entry["method"], None)
            if not isinstance(function, types.FunctionType):
                raise located(needs_like(f"there is no method {entry['method']!r};"), path)
            return node_of(Method(function))
        kind, cls, keys = entry["kind"], self._class(entry, path), self._keys(entry, path)
        self._check_fields(kind, cls, keys, path)
        module = cls if kind in ("module", "object") else module
        children = []
        for key, child in zip(keys, entry["children"]):
            children.append(self._node(child, (*path, key), module))
        data = None
        if kind in ("mapping", "registered", "foreign"):
            # A framework may call what it finds in its data, so the file names no class there.
            data = self.value(entry["aux"], path, with_classes=kind != "foreign")
        attributes = {name: self.value(x, path) for name, x in entry.get("attributes", {}).items()}
        _check_names(attributes)
        own_keys = keys if "keys" in entry else None
        return node_of(
            Container(kind, cls, tuple(children), own_keys, _order(entry), data, attributes)
        )

    def _class(self, entry: Entry, path: Path) -> Any:
        if entry["kind"] not in CONTAINER_KINDS:
            raise corrupt(f"there is no kind of container {entry['kind']!r}")
        try:
            cls = BUILT_IN.get(entry["kind"]) or self._classes.find(entry["class"])
        except NeedsLike as error:
            raise located(error, path) from None
        if container_kind(cls) != entry["kind"]:
            text = f"{entry['class']} was saved as a {entry['kind']} container, and is not one now;"
            raise located(needs_like(text), path)
        return cls

    def _check_fields(self, kind: str, cls: Any, keys: tuple[Any, ...], path: Path) -> None:
        if kind == "namedtuple":
            fits = keys == cls._fields
        elif kind == "dataclass":
            fits = all(field.name in keys for field in dataclasses.fields(cls) if field.init)
        else:
            fits = True
        if not fits:
            text = f"{cls.__qualname__} has other fields than the saved {', '.join(map(str, keys))}"
            raise located(CheckpointError(text), path)
        if kind in ("dataclass", "module", "object"):
            _check_names(keys)


def _check_names(names: Iterable[Any]) -> None:
    if not all(type(name) is str and name != "__class__" for name in names):
        raise corrupt("an attribute's name is malformed")


def _order(entry: Entry) -> tuple[int, ...] | None:
    kind = entry["kind"]
    if kind not in ("dict", "mapping") and not (kind == "foreign" and "order" in entry):
        return None
    order = tuple(entry["order"])
    if sorted(order) != list(range(len(entry["children"]))):
        raise corrupt("a mapping's order is malformed")
    return order
