"""Writes keys and other Python values as JSON, and reads them back."""

import datetime
import enum
import math
import pathlib
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._errors import CheckpointError
from polyarray._tree import with_article
from polyarray.backend import as_dtype, category, native_order
from polyarray.checkpoints import _streams
from polyarray.checkpoints._classes import ClassFinder, NeedsLike, class_name, needs_like
from polyarray.checkpoints._file import corrupt
from polyarray.checkpoints._format import MOST_VALUE_DEPTH
from polyarray.checkpoints._opening import ABSENT, is_record, opened, rebuilt_record
from polyarray.schema import VariableSchema

_COLLECTIONS = {cls.__name__: cls for cls in (tuple, list, set, frozenset)}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "int": lambda text: int(text, 16),
    "float": float,
    "bytes": bytes.fromhex,
    "bytearray": bytearray.fromhex,
    "numpy_str": np.str_,
    "path": pathlib.Path,
    "dtype": as_dtype,
    "date": datetime.date.fromisoformat,
}
_FROM_ITEMS: dict[str, Callable[..., Any]] = {
    **{cls.__name__: cls for cls in (complex, range, slice, datetime.timedelta)},
    "datetime": lambda text, fold: datetime.datetime.fromisoformat(text).replace(fold=fold),
    "stream": _streams.from_state,
    "schema": lambda shape, dtype, low, top: VariableSchema(shape, dtype, minimum=low, maximum=top),
}

Extension = Callable[[Any], Any]


def is_json(value: Any) -> bool:
    cls = type(value)
    if cls is int:
        return bool(value.bit_length() <= 2048)  # Python limits the digits that it converts.
    return value is None or cls in (bool, str) or (cls is float and math.isfinite(value))


def encode(value: Any, extension: Extension, depth: int = 0) -> Any:
    """Give plain JSON, or `{tag: data}`. `extension` deals with any other value."""

    def each(*items: Any, extension: Extension = extension) -> list[Any]:
        return [encode(item, extension, depth + 1) for item in items]

    cls = type(value)
    if is_json(value):
        return value
    if depth >= MOST_VALUE_DEPTH:
        raise CheckpointError(f"a key or a value is more than {MOST_VALUE_DEPTH} levels deep")
    if cls in (int, float):
        return {cls.__name__: hex(value) if cls is int else repr(value)}
    if cls is complex:
        return {"complex": each(value.real, value.imag)}
    if cls in (bytes, bytearray):
        return {cls.__name__: value.hex()}
    if cls in (set, frozenset):
        return {cls.__name__: each(*value, extension=refuse("a set's member"))}
    if cls in (tuple, list, dict):
        return {cls.__name__: each(*(value.items() if cls is dict else value))}
    if cls in (range, slice):
        return {cls.__name__: each(value.start, value.stop, value.step)}
    if cls is np.str_:
        return {"numpy_str": str(value)}
    if isinstance(value, pathlib.Path):
        return {"path": str(value)}
    if cls is datetime.date:
        return {"date": value.isoformat()}
    if cls is datetime.datetime and isinstance(value.tzinfo, datetime.timezone | None):
        return {"datetime": each(value.isoformat(), value.fold)}
    if cls is datetime.timedelta:
        return {"timedelta": each(value.days, value.seconds, value.microseconds)}
    if isinstance(value, enum.Enum):
        return {"enum": each(class_name(cls), value.value)}
    if isinstance(value, type):
        return {"class": class_name(value)}
    if isinstance(value, np.dtype) and category(value):
        return {"dtype": value.name}
    if (cls is np.ndarray or isinstance(value, np.generic)) and category(value.dtype):
        data = value.astype(native_order(value.dtype)).tobytes().hex()
        return {"array" if cls is np.ndarray else "scalar": [value.dtype.name, value.shape, data]}
    if cls is VariableSchema:
        return {"schema": each(value.shape, value.dtype, value.minimum, value.maximum)}
    if (state := _streams.state_of(value)) is not None:
        return {"stream": each(*state, extension=refuse("part of a random generator"))}
    if is_record(cls) and (part := opened(value)) and not part.attributes:
        return {"record": each(class_name(cls), dict(zip(part.steps, part.children)))}
    return extension(value)


def refuse(role: str) -> Extension:
    def fail(value: Any) -> Any:
        raise CheckpointError(f"{role} is {described(value)}, which can't be written as JSON")

    return fail


def described(value: Any) -> str:
    named = isinstance(value, (types.FunctionType, types.BuiltinFunctionType, np.ufunc))
    return f"the function {value.__name__}" if named else with_article(type(value).__qualname__)


def decode(
    data: Any, classes: ClassFinder | None, extension: Extension, old: Any = ABSENT, depth: int = 0
) -> Any:
    """Undo `encode`. Code comes from `old`, and so does any class if there are no `classes`."""
    if not isinstance(data, (dict, list)):
        return data
    if depth > MOST_VALUE_DEPTH or not isinstance(data, dict) or len(data) != 1:
        raise corrupt("a value is malformed, or is nested too deeply")
    [(tag, body)] = data.items()
    if tag in ("marker", "class") or (tag in ("enum", "record") and classes is None):
        try:
            if tag == "class":
                return _find(classes, body, old)
            raise needs_like(f"{body if tag == 'marker' else body[0]} is not in the file;")
        except NeedsLike:
            if old is ABSENT:
                raise
            return old
    if tag == "nest_schema":
        return extension(body)
    if tag in ("array", "scalar"):
        dtype, shape, digits = body
        array = np.frombuffer(bytes.fromhex(digits), as_dtype(dtype)).reshape(shape)
        return array.copy() if tag == "array" else array[()]
    if isinstance(body, str):
        return _FROM_TEXT[tag](body)
    olds = zip(body, _counterparts(tag, body, old))
    items = [decode(item, classes, extension, own, depth + 1) for item, own in olds]
    if tag == "record":
        return rebuilt_record(_find(classes, items[0], type(old)), items[1])
    if tag == "enum":
        cls = _find(classes, items[0], type(old))
        if not issubclass(cls, enum.Enum):
            raise corrupt(f"{items[0]} is not an enumeration")
        return cls(items[1])
    if tag in _FROM_ITEMS:
        return _FROM_ITEMS[tag](*items)
    return {"dict": dict, **_COLLECTIONS}[tag](items)


def _counterparts(tag: str, body: list[Any], old: Any) -> list[Any]:
    """Give what `old` has in the place of each item."""
    if tag == "record" and (part := opened(old)):
        return [ABSENT, dict(zip(part.steps, part.children))]
    if tag == "dict" and isinstance(old, dict):
        keys = [pair["tuple"][0] for pair in body]
        return [(key, old.get(key, ABSENT)) if is_json(key) else ABSENT for key in keys]
    fits = tag in ("tuple", "list") and isinstance(old, tuple | list) and len(old) == len(body)
    return list(old) if fits else [ABSENT] * len(body)


def _find(classes: ClassFinder | None, name: str, own: Any) -> type:
    if isinstance(own, type) and own.__qualname__ == name.partition(":")[2]:
        return own
    if classes is None:
        raise needs_like(f"a framework's container refers to the class {name};")
    return classes.find(name)
