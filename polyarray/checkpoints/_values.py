"""Writes keys and other Python values as JSON, and reads them back."""

import enum
import json
import math
import pathlib
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._tree import with_article
from polyarray.backend import as_dtype, category, native_order
from polyarray.checkpoints._classes import ClassFinder, class_name, needs_like
from polyarray.checkpoints._file import corrupt
from polyarray.schema import VariableSchema

_MAX_DEPTH = 32
_COLLECTIONS = {cls.__name__: cls for cls in (tuple, list, set, frozenset)}

Extension = Callable[[Any], Any]


def encode(value: Any, extension: Extension, depth: int = 0) -> Any:
    """Give plain JSON, or `{tag: data}`. `extension` may encode a value that this can't."""

    def each(*items: Any) -> list[Any]:
        return [encode(item, extension, depth + 1) for item in items]

    cls = type(value)
    if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
        return value
    if depth >= _MAX_DEPTH:
        return marker(value)
    if cls is float:
        return {"float": repr(value)}
    if cls is complex:
        return {"complex": each(value.real, value.imag)}
    if cls is bytes:
        return {"bytes": value.hex()}
    if cls in _COLLECTIONS.values():
        return {cls.__name__: each(*value)}
    if cls is dict:
        return {"dict": each(*value.items())}
    if cls in (range, slice):
        return {cls.__name__: each(value.start, value.stop, value.step)}
    if cls is np.str_:
        return {"numpy_str": str(value)}
    if isinstance(value, pathlib.Path):
        return {"path": str(value)}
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
    return extension(value) or marker(value)


def marker(value: Any) -> dict[str, str]:
    named = isinstance(value, (types.FunctionType, types.BuiltinFunctionType, np.ufunc))
    kind = with_article(type(value).__qualname__)
    return {"marker": f"the function {value.__name__}" if named else kind}


def has_marker(encoded: Any) -> bool:
    return isinstance(encoded, dict) and '{"marker":' in json.dumps(encoded)


def decode(data: Any, classes: ClassFinder | None, extension: Extension, depth: int = 0) -> Any:
    """Undo `encode`. Without `classes`, a class is refused."""
    if not isinstance(data, (dict, list)):
        return data
    if depth >= _MAX_DEPTH + 1 or not isinstance(data, dict) or len(data) != 1:
        raise corrupt("a value is malformed, or is nested too deeply")
    [(tag, body)] = data.items()
    if tag == "marker":
        raise needs_like(f"{body} could not be saved;")
    if tag == "nest_schema":
        return extension(body)
    if tag in ("array", "scalar"):
        dtype, shape, digits = body
        array = np.frombuffer(bytes.fromhex(digits), as_dtype(dtype)).reshape(shape)
        return array.copy() if tag == "array" else array[()]
    if isinstance(body, str):
        readers: dict[str, Callable[[str], Any]] = {
            "float": float,
            "bytes": bytes.fromhex,
            "numpy_str": np.str_,
            "path": pathlib.Path,
            "dtype": as_dtype,
            "class": lambda name: _find(classes, name),
        }
        return readers[tag](body)
    items = [decode(item, classes, extension, depth + 1) for item in body]
    if tag == "enum":
        cls = _find(classes, items[0])
        if not issubclass(cls, enum.Enum):
            raise corrupt(f"{items[0]} is not an enumeration")
        return cls(items[1])
    if tag == "schema":
        return VariableSchema(items[0], items[1], minimum=items[2], maximum=items[3])
    if tag in ("complex", "range", "slice"):
        return {"complex": complex, "range": range, "slice": slice}[tag](*items)
    return {"dict": dict, **_COLLECTIONS}[tag](items)


def _find(classes: ClassFinder | None, name: str) -> type:
    if classes is None:
        raise needs_like(f"a framework's container refers to the class {name};")
    return classes.find(name)
