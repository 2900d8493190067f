"""Traces a function once, for every size of its named dimensions."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from polyarray._errors import BackendError, ConversionError, located
from polyarray._tree import count_leaves, match
from polyarray.backend import Backend, BackendLike, Spec, cast, get_backend, owner
from polyarray.schema import NestSchema, schema_layout
from polyarray.transforms._flat import FlatCall, Frame
from polyarray.transforms._traces import Trace, Traces
from polyarray.transforms._wrapping import Configured, standing_for

_Result = TypeVar("_Result")


def trace(
    fn: Callable[..., _Result],
    *schemas: Any,
    backend: BackendLike = None,
    history: bool | None = None,
) -> Callable[..., _Result]:
    """Trace `fn` with placeholders, and give a function that validates its arguments and runs it.

    Args:
        fn: A pure function. It always uses the current value of each Variable that it reads.
        *schemas: The schema of each argument.
        backend: The framework to trace with, if not the default backend.
        history: On torch, whether `backward()` flows through a call, as for `jit`.

    >>> total = pa.trace(lambda x: x.sum(), pa.VariableSchema([pa.BATCH], "int32"), backend="jax")
    >>> total(np.arange(3, dtype=np.int32)), total(np.arange(5, dtype=np.int32))
    (Array(3, dtype=int32), Array(10, dtype=int32))
    """
    named = standing_for(fn)
    target = get_backend(backend)
    configured, traces = Configured(fn, history=history)[target], Traces()
    schema = NestSchema({"args": schemas, "kwargs": {}})
    node, places, specs = schema_layout(schema, target)
    frame = Frame(node, [None] * count_leaves(node), places)

    def current() -> Trace:
        found = traces.find(target.modes())
        if found is None:
            found = Trace(fn, frame, target, [])
            found.settle(functools.partial(_start, found, configured, specs))
            traces.add(target.modes(), found)
        return found

    if not target.is_host:
        current()

    @named
    def traced(*args: Any) -> Any:
        arguments = {"args": args, "kwargs": {}}
        schema.validate(arguments)
        leaves = match(node, arguments, "the schemas", "the arguments")
        arrays = []
        for index, (place, spec) in enumerate(zip(places, specs)):
            source = owner(type(leaves[place]))
            if source is not None and not source.is_host and source.name != target.name:
                text = f"the function was traced with {target.name}, but was given {source.name}"
                raise located(BackendError(f"{text} arrays; use pa.convert"), frame.path(index))
            try:
                arrays.append(cast(leaves[place], spec.dtype, target))
            except ConversionError as error:
                raise located(error, frame.path(index)) from error.__cause__
        if target.is_host:  # It runs the function at each call.
            flat = FlatCall(fn, frame, target)
            outputs = target.trace(flat, specs)(arrays)
            return flat.output.fill(outputs)
        found = current()
        return found.result(found.run(arrays + found.values()), node, frame.statics)

    return traced


def _start(trace: Trace, backend: Backend, specs: list[Spec]) -> None:
    read = [Spec(variable.shape, backend.narrow(variable.dtype)) for variable in trace.variables]
    trace.run = backend.trace(trace, specs + read)
