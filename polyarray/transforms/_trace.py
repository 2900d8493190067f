"""Traces a function once, for every size of its named dimensions."""

from collections.abc import Callable
from typing import Any

from polyarray import nest
from polyarray._errors import BackendError, ConversionError, located
from polyarray._variables import Variable
from polyarray.backend import Array
from polyarray.backend._default import BackendLike, get_backend
from polyarray.backend._move import cast
from polyarray.backend._registry import HOST, owner
from polyarray.nest._engine import engine
from polyarray.schema import NestSchema, schema_of
from polyarray.transforms._flat import FlatCall, Frame, bound_module, standing_for


def trace(fn: Callable[..., Any], *schemas: Any, backend: BackendLike = None) -> Callable[..., Any]:
    """Trace `fn` with placeholders, and give a function that validates its arguments and runs it.

    Args:
        fn: A pure function.
        *schemas: The schema of each argument.
        backend: The framework to trace with, if not the default backend.

    >>> total = pa.trace(lambda x: x.sum(), pa.VariableSchema([pa.BATCH], "int32"), backend="jax")
    >>> total(np.arange(3, dtype=np.int32)), total(np.arange(5, dtype=np.int32))
    (Array(3, dtype=int32), Array(10, dtype=int32))
    """
    named = standing_for(fn)
    target = get_backend(backend)
    # A trace sees a later write to a framework's variable, but not an array that replaces another.
    module = None if target.variable_types or target.name == HOST else bound_module(fn)[0]
    variables = list(engine().survey(module)[2])
    if variables:
        fn = _with_values(fn, variables)

    def values() -> dict[str, Any]:
        return {"values": [variable.value for variable in variables]} if variables else {}

    schema = NestSchema({"args": schemas, "kwargs": nest.map(schema_of, values())})
    specs = schema._specs(target)
    places = tuple([place for place, rule in enumerate(schema._rules) if rule is not None])
    frame = Frame(schema._node, [None] * len(schema._rules), places)

    def build() -> tuple[FlatCall, Any]:
        flat = FlatCall(fn, frame, target)
        return flat, target.trace(flat, specs)

    # NumPy runs the function at each call, and calls in two threads must not share its result.
    built = None if target.name == HOST else build()

    @named
    def traced(*args: Any) -> Any:
        arguments = {"args": args, "kwargs": values()}
        schema.validate(arguments)
        leaves = engine().match(frame.node, arguments, None)
        arrays = []
        for index, (place, spec) in enumerate(zip(places, specs)):
            source = owner(type(leaves[place]))
            if source is not None and source.name not in (HOST, target.name):
                text = f"the function was traced with {target.name}, but was given {source.name}"
                raise located(BackendError(f"{text} arrays; use pa.convert"), frame.path(index))
            try:
                arrays.append(cast(leaves[place], spec.dtype, target))
            except ConversionError as error:
                raise located(error, frame.path(index)) from error.__cause__
        flat, run = built or build()
        outputs = run(arrays)
        return flat.output.fill(outputs)

    return traced


def _with_values(fn: Callable[..., Any], variables: list[Variable]) -> Callable[..., Any]:
    """Make a function that lends the Variables other values for the length of a call."""

    def call(*args: Any, values: list[Array]) -> Any:
        own = [variable._value for variable in variables]
        try:
            for variable, value in zip(variables, values):
                variable._value = value
            return fn(*args)
        finally:
            for variable, value in zip(variables, own):
                variable._value = value

    return call
