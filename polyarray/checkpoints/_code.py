"""Tells code and settings, which `like` supplies, from state that a file can't hold."""

import types
from collections.abc import Container
from typing import Any

from polyarray.checkpoints._opening import is_libraries


def is_code(value: Any) -> bool:
    cls = type(value)
    return callable(value) or cls in (object, types.ModuleType) or is_libraries(cls)


def holds_variables(value: Any) -> bool:
    return False


def why_not_code(value: Any, saved: Container[int], is_static: bool) -> str | None:
    return None if is_code(value) or is_static else "has state that no file can hold"
