"""Traces a function once, for every size of its named dimensions."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from polyarray._errors import BackendError, ConversionError, located
from polyarray._tree import count_leaves, current_loan, match
from polyarray.backend import (
    Array,
    BackendLike,
    Options,
    Spec,
    cast,
    dtype_of,
    get_backend,
    native_owner,
    use_backend,
)
from polyarray.schema import NestSchema, schema_layout
from polyarray.transforms._closure import Closure
from polyarray.transforms._flat import FlatCall, Frame
from polyarray.transforms._jit import jit
from polyarray.transforms._reach import Reach, Walker
from polyarray.transforms._traces import Differs, Trace, Traces
from polyarray.transforms._transients import modules_in, refuse_transients
from polyarray.transforms._wrapping import options_of, standing_for

_Result = TypeVar("_Result")


def trace(
    fn: Callable[..., _Result],
    *schemas: Any,
    backend: BackendLike = None,
    history: bool | None = None,
) -> Callable[..., _Result]:
    """Trace `fn` with placeholders, and give a function that validates its arguments and runs it.

    Args:
        fn: A pure function. It always uses the current value of all that it reads.
        *schemas: The schema of each argument.
        backend: The framework to trace with, if not the default backend.
        history: On torch, whether `backward()` flows through a call, as for `jit`.

    >>> total = pa.trace(lambda x: x.sum(), pa.VariableSchema([pa.BATCH], "int32"), backend="jax")
    >>> total(np.arange(3, dtype=np.int32)), total(np.arange(5, dtype=np.int32))
    (Array(3, dtype=int32), Array(10, dtype=int32))
    """
    named = standing_for(fn)
    target = get_backend(backend)
    options, traces = options_of(history=history), Traces()
    schema = NestSchema({"args": schemas, "kwargs": {}})
    node, places, specs = schema_layout(schema, target)
    frame = Frame(node, [None] * count_leaves(node), places)

    # A framework with no placeholders compiles for each size that it meets.
    is_by_size = target._offers("jit") and not target._offers("trace")
    reach, compiled = Reach(Walker(fn)), jit(fn, history=history) if is_by_size else None
    start = functools.partial(_start, options, specs)
    has_modules = bool(modules_in(frame.fill([None] * len(places)))[0])

    def current() -> tuple[Trace | None, Closure | None, list[Array]]:
        """Give the trace, the closure that it needs kept alive, and the inputs from that."""
        if not target._offers("trace") or current_loan.get():
            return None, None, []
        found = traces.find(reach, target, target.modes(), *frame[:2])
        if found[0] is None:
            made, given = traces.add(reach, target, target.modes(), frame, start)
            return (made, given[0], given[1]) if given else (made, None, [])
        return found

    current()

    @named
    def traced(*args: Any) -> Any:
        arguments = {"args": args, "kwargs": {}}
        schema.validate(arguments)
        if has_modules:
            refuse_transients(arguments, lambda: reach.table(*frame[:2]), "in pa.trace")
        leaves = match(node, arguments, "the schemas", "the arguments")
        arrays = []
        for index, (place, spec) in enumerate(zip(places, specs)):
            source = native_owner(leaves[place])
            if source is not None and source.name != target.name:
                text = f"the function was traced with {target.name}, but was given {source.name}"
                raise located(BackendError(f"{text} arrays; use pa.convert"), frame.path(index))
            try:
                arrays.append(cast(leaves[place], spec.dtype, target))
            except ConversionError as error:
                raise located(error, frame.path(index)) from error.__cause__
        if compiled is not None:
            with use_backend(None if arrays else target):
                return compiled(*frame.fill(arrays)["args"])
        found, _closure, reached = current()
        if found is not None and found.run is not None:
            with contextlib.suppress(Differs):
                outputs = found.flat.settled(found.run(arrays + reached), arguments)
                return found.result(outputs, node, frame.statics)
        flat = FlatCall(fn, frame, target)
        is_part = found is None and target._offers("trace")
        outputs = flat(arrays) if is_part else target.call(flat, arrays, flat.options(options))
        return flat.output.fill(outputs)

    return traced


def _start(options: Options, specs: list[Spec], trace: Trace, reached: list[Array]) -> Any:
    backend = trace.flat.backend
    own = [Spec(backend.shape(x) or (), dtype_of(x, backend)) for x in reached]
    trace.run = backend.trace(trace, specs + own, trace.flat.options(options))
    return trace.closure(), reached
