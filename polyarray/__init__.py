"""Describe data, batch it and hold parameters once; run on NumPy, TensorFlow, JAX or PyTorch."""

from polyarray import nest, params
from polyarray._conversion import convert, to_device
from polyarray._errors import (
    BackendError,
    CheckpointError,
    ConversionError,
    NestError,
    PolyarrayError,
    SchemaError,
)
from polyarray._state import assign, partition
from polyarray._variables import Variable, variable
from polyarray.backend import Backend, Nest
from polyarray.backend._default import get_backend, set_backend, use_backend
from polyarray.backend._devices import device_of
from polyarray.backend._registry import available_backends, register_backend
from polyarray.backend._tracing import keep_unconverted as _keep_unconverted
from polyarray.checkpoints import load, save
from polyarray.module import Module, Object, StochasticModule
from polyarray.nest._arrays import backend_of
from polyarray.schema import (
    BATCH,
    TIMESTEPS,
    NestSchema,
    Schema,
    VariableSchema,
    from_space,
    schema_of,
    validate_trajectory,
)
from polyarray.transforms import array_namespace, bridge, grad, jit, trace, value_and_grad, vmap

__version__ = "0.1.0"

__all__ = [
    "BATCH",
    "TIMESTEPS",
    "Backend",
    "BackendError",
    "CheckpointError",
    "ConversionError",
    "Module",
    "Nest",
    "NestError",
    "NestSchema",
    "Object",
    "PolyarrayError",
    "Schema",
    "SchemaError",
    "StochasticModule",
    "Variable",
    "VariableSchema",
    "array_namespace",
    "assign",
    "available_backends",
    "backend_of",
    "bridge",
    "convert",
    "device_of",
    "from_space",
    "get_backend",
    "grad",
    "jit",
    "load",
    "nest",
    "params",
    "partition",
    "register_backend",
    "save",
    "schema_of",
    "set_backend",
    "to_device",
    "trace",
    "use_backend",
    "validate_trajectory",
    "value_and_grad",
    "variable",
    "vmap",
]

_keep_unconverted(globals()[name] for name in __all__)
_keep_unconverted(vars(module)[name] for module in (nest, params) for name in module.__all__)
