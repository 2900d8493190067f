"""Tells which release of a framework is in use, and which ones its backend asks for."""

import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint


def version_of(name: str) -> str | None:
    """Give the version of a framework, even of one that fails to import."""
    from importlib import metadata

    if version := getattr(sys.modules.get(name), "__version__", None):
        return str(version)
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def version_note(point: "EntryPoint | None") -> str:
    """Set the version found beside the requirement of the distribution that has the backend."""
    if point is None or point.dist is None:
        return ""
    pattern = re.compile(rf"{re.escape(point.name)}\s*[<>=~!][^;]+", re.IGNORECASE)
    needed = next(filter(None, map(pattern.match, point.dist.requires or ())), None)
    if needed is None:
        return ""
    found = version_of(point.name) or "of an unknown version"
    return f" (it needs {needed[0].strip()}, and found {point.name} {found})"
