"""Turns a value into named tensors and a JSON description."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from polyarray._errors import (
    CheckpointError,
    ConversionError,
    NestError,
    Path,
    Problem,
    format_path,
    format_problems,
)
from polyarray._tree import FILLED, MAX_DEPTH, Container, engine
from polyarray.backend import Array, Extra, HostArray, ModelState, owner
from polyarray.checkpoints import _file, _streams, _tensors, _values
from polyarray.checkpoints._classes import class_name
from polyarray.checkpoints._code import why_not_code
from polyarray.checkpoints._disk import as_path
from polyarray.checkpoints._format import BUILT_IN, MODULES, OPAQUE, tensor_name
from polyarray.checkpoints._names import near
from polyarray.checkpoints._opening import filled, held, opened, value_of
from polyarray.schema import NestSchema
from polyarray.state import Variable, identity

Skip = str | Iterable[str | Path] | None
_Json = dict[str, Any]


def save(
    path: Any, tree: Any, *, skip: Skip = None, metadata: Mapping[str, str] | None = None
) -> None:
    """Write a nest or a Module to one safetensors file, making its folders if need be.

    State that the file can't hold is refused. A save that fails leaves the old file whole.

    Args:
        path: The file.
        tree: Any nest or Module. It may hold deques, sets, random generators, plain objects and a
            framework's own models and optimizers.
        skip: A path to leave out with all that is under it, such as `"agent.log"`, or several.
        metadata: Strings to add to the file's header, such as `{"format": "pt"}`.

    >>> pa.save("state.safetensors", {"w": np.ones(2), "batches": iter([])}, skip="batches")
    >>> pa.load("state.safetensors")
    {'w': array([1., 1.])}
    """
    file = as_path(path)
    try:
        header, writer = _file.checked_metadata(metadata), _Writer(_spellings(skip))
        description = writer.whole(tree)
        _file.write(file, writer.tensors, description, header)
    except (CheckpointError, ConversionError, NestError) as error:
        raise CheckpointError(f"can't save {file}: {error}") from error.__cause__


def _spellings(skip: Any) -> set[str]:
    several = isinstance(skip, Iterable) and not isinstance(skip, str | bytes)
    paths = list(skip) if several else [] if skip is None else [skip]
    for path in paths:
        if not isinstance(path, str | tuple | list | int | np.integer):
            raise CheckpointError(f"skip takes paths such as 'agent.log', found {path!r}")
    return {tensor_name(tuple(x) if isinstance(x, tuple | list) else (x,)) for x in paths}


class _Scope(NamedTuple):
    """The nearest Module or plain object around a place."""

    depth: int
    filled: Mapping[Path, Any]


def _is_filled(value: Any, scope: _Scope, path: Path) -> bool:
    given = scope.filled.get(path[scope.depth :], scope)
    return given is value or (type(given) in (int, float) and repr(given) == repr(value))


class _Writer:
    def __init__(self, skip: set[str]) -> None:
        self.tensors: dict[str, HostArray] = {}
        self._skip, self._skipped = skip, set[str]()
        self._spelt: list[str] = []
        self._problems: list[Problem] = []
        self._seen: dict[int, tuple[Any, _Json]] = {}
        """The entry of each object that can change. This keeps it alive, so that its id holds."""
        self._unmade: set[int] = set()
        """The containers on the way here that can only be made after their parts."""
        self._names: dict[int, str] = {}
        """The tensor of each of the framework's variables."""
        self._arrays: list[Array] = []
        """Keeps each array alive, or another could take its id."""
        self._ids = 0
        self._later: list[Callable[[], object]] = []
        """What can only be written once it is known what else the file holds."""

    def whole(self, tree: Any) -> _Json:
        description = self._entry(tree, (), None)
        for finish in self._later:
            finish()
        for name in sorted(self._skip - self._skipped):
            if not name.startswith(tuple(f"{x}{step}" for x in self._skipped for step in ".[")):
                hint = near(name, self._spelt)
                raise CheckpointError(f"skip names {name!r}, but there is no such path{hint}")
        if problems := self._problems:
            path, text = problems[0]
            found = (
                format_problems("it", problems)
                if problems[1:]
                else f"at {format_path(path)}: {text}"
            )
            raise CheckpointError(
                f"{found}\nKeep state in arrays, numbers, containers or plain objects, or leave it "
                f"out on purpose, as with skip={format_path(path)!r}"
            )
        return description if isinstance(description, dict) else {"value": description}

    def _skips(self, path: Path) -> bool:
        if not (self._skip and path):
            return False
        self._spelt.append(name := tensor_name(path))
        found = self._skip & {name, format_path(path)}
        self._skipped |= found and {*found, name, format_path(path)}
        return bool(found)

    def _entry(self, value: Any, path: Path, scope: _Scope | None) -> Any:
        if self._skips(path):
            return {"skipped": True}
        # A map may have left any value in a Module's leaf, which a nest must still take for one.
        is_filled = bool(scope and scope.filled and _is_filled(value, scope, path))
        if _values.is_json(value) and not is_filled:
            return value
        is_array = owner(type(value)) is not None and not (scope and isinstance(value, np.generic))
        if is_array and not (scope and type(value) is np.ndarray):
            return self._array(value, path)
        if (key := id(value)) in self._seen:
            if key in self._unmade:
                self._problems.append(Problem(path, f"{_values.described(value)} holds itself"))
            return {"ref": self._id(key)}
        entry: _Json = {}
        found = None if is_array else held(value)
        part = None if found or is_filled else opened(value)
        can_change = isinstance(value, Variable | set | bytearray) or _streams.state_of(value)
        if is_array or found or can_change or (part and not isinstance(value, tuple)):
            self._seen[key] = value, entry
        if is_array:
            entry |= self._array(value, path)
        elif isinstance(value, Variable):
            inner = self._entry(value.value, path, None)
            entry |= inner if isinstance(inner, dict) else {"value": inner}
            entry["variable"] = dict(zip(("name", "trainable"), value._settings))
        elif found:
            self._model(entry, value, found[1], path)
        elif part:
            self._container(entry, value, part, path, scope)
        elif inspect.isroutine(value) and hasattr(value, "__self__"):
            self._later.append(lambda: self._method(entry, value, path))
        else:
            entry["value" if is_filled or not scope else "static"] = self._value(value, path)
        return entry

    def _id(self, key: int) -> Any:
        self._ids += 1
        return self._seen[key][1].setdefault("id", self._ids)

    def _container(
        self, entry: _Json, value: Any, part: Container, path: Path, scope: _Scope | None
    ) -> None:
        if len(path) >= MAX_DEPTH:
            raise CheckpointError(
                f"it is more than {MAX_DEPTH} levels deep along {format_path(path[:8])}..."
            )
        entry["kind"] = part.kind
        if part.cls is not BUILT_IN.get(part.kind):
            entry["class"] = class_name(part.cls)
        if part.keys is not None:
            entry["keys"] = [self._value(x, path, _values.refuse("the key")) for x in part.keys]
        if part.order is not None:
            entry["order"] = part.order
        if part.kind in ("mapping", "registered", "foreign", "deque"):
            entry["aux"] = self._value(part.data, path, is_static=True)
        if part.kind in ("mapping", "sequence"):
            try:
                filled(None, part)
            except NestError as error:
                self._problems.append(Problem(path, str(error)))
        if part.kind in ("mapping", "sequence", "registered", "foreign"):
            self._unmade.add(id(value))
        if part.kind in (*MODULES, *OPAQUE):
            scope = _Scope(len(path), vars(value).get(FILLED, {}) if part.kind in MODULES else {})
        children = entry["children"] = []
        for key, child in zip(part.steps, part.children):
            children.append(self._entry(child, (*path, key), scope))
        for name, child in (part.attributes or {}).items():
            entry.setdefault("own", {})[name] = self._entry(child, (*path, name), _Scope(0, {}))
        self._unmade.discard(id(value))

    def _value(self, value: Any, path: Path, other: Any = None, is_static: bool = False) -> Any:
        def check(code: Any) -> None:
            if why := why_not_code(code, self._seen, is_static):
                self._problems.append(Problem(path, f"{_values.described(code)} {why}"))

        def extension(part: Any) -> Any:
            if type(part) is NestSchema:
                tree = engine().unflatten(part._node, part._leaves())
                return {"nest_schema": _Writer(set()).whole(tree)}
            self._later.append(lambda: check(part))
            return {"marker": _values.described(part)}

        try:
            return _values.encode(value, other or extension)
        except CheckpointError as error:
            self._problems.append(Problem(path, str(error)))
            return None

    def _method(self, entry: _Json, method: Any, path: Path) -> None:
        if id(method.__self__) in self._seen:
            entry.update(method=method.__name__, of=self._id(id(method.__self__)))
        else:
            entry["static"] = self._value(method, path)

    def _model(self, entry: _Json, value: Any, state: ModelState, path: Path) -> None:
        entry.update(value={"marker": _values.described(value)}, model={})
        seen = set()
        for name, native in state.variables.items():
            if self._skips((*path, name)):
                entry["model"][name] = None
            elif (key := identity(native)) not in seen:
                seen.add(key)
                if key not in self._names:
                    self._names[key] = self._array(value_of(native), (*path, name))["tensor"]
                entry["model"][name] = self._names[key]
        for name in state.lost:
            if not self._skips((*path, name)):
                self._problems.append(Problem((*path, name), "its state is not in variables"))
        if state.extras:
            self._later.append(lambda: self._extras(entry, state.extras, path))

    def _extras(self, entry: _Json, extras: Mapping[str, Extra], path: Path) -> None:
        entry["extras"] = {
            name: {
                "tree": self._entry(extra.value, (*path, name), None),
                "trains": [self._names.get(identity(x)) for x in extra.trains],
            }
            for name, extra in extras.items()
        }

    def _array(self, array: Array, path: Path) -> _Json:
        name = tensor_name(path)
        while name in self.tensors or name == "__metadata__":
            name += f"#{len(self.tensors)}"
        try:
            self.tensors[name], fields = _tensors.to_tensor(array)
        except (CheckpointError, ConversionError) as error:
            self._problems.append(Problem(path, str(error)))
            return {"tensor": name}
        self._names.setdefault(id(array), name)
        self._arrays.append(array)
        return {"tensor": name, **fields}
