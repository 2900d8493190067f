"""Checks the small arguments that many functions share."""

from typing import Any

from polyarray._errors import NestError, Path, PolyarrayError, format_path


def as_integer(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise NestError(f"{name} must be an integer, found {type(value).__name__}")
    return int(value.__index__())


def check_axis(axis: int, rank: int, path: Path) -> int:
    """Give an axis of an array with this rank as a non-negative number."""
    if not -rank <= axis < rank:
        raise NestError(
            f"at {format_path(path)}: there is no axis {axis} in an array of rank {rank}"
        )
    return axis % rank


def as_switch(value: Any, name: str, error: type[PolyarrayError]) -> bool | None:
    if value not in (None, True, False):
        raise error(f"{name} is True, False or None, found {value!r}")
    return None if value is None else bool(value)
