"""Puts Modules and traced functions among the frameworks' own tools."""

from polyarray.hosting._adapters import as_keras, as_native
from polyarray.hosting._export import export
from polyarray.state import freeze, unfreeze

__all__ = ["as_keras", "as_native", "export", "freeze", "unfreeze"]
