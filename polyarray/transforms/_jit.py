"""Compiles a function once for each kind of call."""

import functools
import types
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from polyarray._tree import accelerator, current_loan, loans
from polyarray.backend import Array, Options
from polyarray.transforms._binding import Binder
from polyarray.transforms._flat import FlatCall, frame_of
from polyarray.transforms._plan import Plan, plan_of
from polyarray.transforms._traces import Differs, Trace, Traces
from polyarray.transforms._wrapping import bound_module, options_of, standing_for

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def jit(
    fn: Callable[_Arguments, _Result], *, fuse: bool | None = None, history: bool | None = None
) -> Callable[_Arguments, _Result]:
    """Compile a pure function with the framework that its arguments belong to.

    It is traced again for other structures, static values, shapes or dtypes. It always uses the
    current value of all that it reads, through its arguments, its closure or a global.

    Args:
        fn: A pure function. If it is a Module or a method of one, that counts as an argument.
        fuse: `True` compiles at once, with XLA on TensorFlow and Inductor on torch. `False` only
            replays the recorded graph. By default it is fused once that pays, where that changes
            nothing but speed and rounding.
        history: On torch, whether `backward()` flows through a call. By default it doesn't, and
            a `backward()` that would miss a gradient for that reason is an error.

    >>> pa.jit(lambda tree: tree["x"] * 2)({"x": jnp.ones(2)})
    Array([2., 2.], dtype=float32)
    """
    module, function = bound_module(fn)
    if module is not None:
        return types.MethodType(jit(function, fuse=fuse, history=history), module)
    bind, options = Binder(fn), options_of(fuse, history)
    traces, quick = Traces(), accelerator()
    repeat = quick and quick.repeat
    latest: Plan | None = None
    previous: Any = None, None  # Calls that take turns would each make a plan in vain.
    by_device = False  # Whether a result's form has varied, so that each device has its own traces.

    @standing_for(fn)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        nonlocal latest, previous, by_device
        if (plan := latest) is not None:
            try:
                if (result := repeat(plan, args, kwargs)) is not plan:
                    return result
            except Differs:
                by_device = True
            latest = plan = result = None  # It would keep the old state alive.
        layout, node, leaves = bind.find(tree := {"args": args, "kwargs": kwargs})
        # A plan doesn't look at transient attributes.
        has_transients = layout.has_modules and (
            not layout.is_traceable or layout.reach.table(node, leaves).may_read_transients
        )
        if has_transients:
            layout, node, leaves = bind.with_transients(tree, layout, node, leaves)
        backend, trace = layout.backend, None
        # Under an outer trace, this call becomes part of that.
        if layout.is_traceable and not (loans and current_loan.get()):
            kind, arrays = layout.staged(leaves)
            if by_device:
                kind = kind, *[str(getattr(x, "device", None)) for x in arrays]
            trace, closure, reached = traces.find(layout.reach, backend, kind, node, leaves)
            if trace is None:
                frame = frame_of(node, leaves, layout.places)
                start = functools.partial(_start, options, arrays)
                trace, outputs = traces.add(layout.reach, backend, kind, frame, start)
            elif trace.run is not None:
                is_repeat = previous[0] is trace and previous[1] is node
                if repeat and is_repeat and not (trace.flat.changed or has_transients or by_device):
                    latest = plan_of(layout, node, leaves, arrays, trace, closure)
                previous = trace, node
                try:
                    outputs = trace.run(arrays + reached)
                except Differs:
                    latest, by_device = None, True
        if trace is not None and trace.run is not None:
            if trace.flat.changed:
                outputs = trace.flat.settled(outputs, tree)
            return trace.result(outputs, node, leaves)
        flat = FlatCall(fn, frame_of(node, leaves, layout.places), backend, carries=True)
        flat.is_jit = True
        is_part = trace is None and backend._offers("jit")
        arrays = layout.arrays(leaves)
        outputs = flat(arrays) if is_part else backend.call(flat, arrays, flat.options(options))
        return flat.output.fill(flat.settled(outputs, tree))

    return compiled


def _start(options: Options, arrays: list[Array], trace: Trace, reached: list[Array]) -> Any:
    chain, trace.flat.is_jit = trace.chain, True
    run = trace.flat.backend.jit(chain.around(trace), trace.flat.options(options))
    outputs = chain.call(run, arrays + reached)
    trace.run = functools.partial(chain.call, run) if chain.is_used else run
    return outputs
