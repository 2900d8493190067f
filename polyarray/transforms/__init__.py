"""jit, grad, vmap, trace and bridge, over nests and Modules, on every backend."""

from polyarray.transforms._bridge import bridge
from polyarray.transforms._export import export as export
from polyarray.transforms._grad import grad, value_and_grad
from polyarray.transforms._jit import jit
from polyarray.transforms._namespace import array_namespace
from polyarray.transforms._trace import trace
from polyarray.transforms._vmap import vmap

__all__ = ["array_namespace", "bridge", "grad", "jit", "trace", "value_and_grad", "vmap"]
