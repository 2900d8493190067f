"""Classes that hold parameters, and that every framework accepts."""

from polyarray.module._module import Module, StochasticModule
from polyarray.module._object import Object

__all__ = ["Module", "Object", "StochasticModule"]
