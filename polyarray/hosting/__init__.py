"""Puts Modules and traced functions among the frameworks' own tools."""

from polyarray.hosting._adapters import as_keras, as_native
from polyarray.state import freeze, unfreeze
from polyarray.transforms import export

__all__ = ["as_keras", "as_native", "export", "freeze", "unfreeze"]
