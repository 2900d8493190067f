"""Chooses between the C accelerator and the Python engine, which have the same functions."""

import importlib
import os
from types import ModuleType
from typing import Any

from polyarray.backend._tracing import traced_as
from polyarray.nest import _kinds, _nodes, _python


def _load() -> tuple[ModuleType | None, str]:
    if os.environ.get("POLYARRAY_PURE_PYTHON", "").strip().lower() not in ("", "0", "false", "no"):
        return None, "off, because POLYARRAY_PURE_PYTHON is set"
    try:
        module = importlib.import_module("polyarray.nest._accelerator")
    except ImportError as error:
        return None, f"not in use ({error})"
    module.connect(_kinds, _nodes, _python)
    return module, "in use"


_accelerator, status = _load()


@traced_as(lambda: None)
def accelerator() -> Any:
    """Give the C module, for the shortcuts that only it has, or `None`."""
    return _accelerator


@traced_as(lambda: _python)
def engine() -> Any:
    return _accelerator or _python
