"""jit, vmap, vjp and trace for functions of flat lists of tensors.

Compiled functions are first recorded by running them on fake tensors. So the Python code runs once
per trace and raises its own errors, as it does in the other frameworks.
"""

import contextlib
import threading
import types
from collections.abc import Callable
from typing import Any

import torch

from polyarray import BackendError
from polyarray._errors import impure
from polyarray.backend import Array, FlatFunction

PLAIN = (torch.Tensor, torch.nn.Parameter)

# Recording sets a process-wide flag, under which a compiled function refuses to start.
_RECORDING = threading.RLock()


def is_traced(array: Array) -> bool:
    if torch.compiler.is_dynamo_compiling():
        return True
    if type(array) not in PLAIN:
        return isinstance(array, torch._subclasses.FakeTensor)
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(array))


def _is_nested() -> bool:
    """Tell whether an outer transform or trace is running."""
    return (
        torch._C._functorch.peek_interpreter_stack() is not None
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    )


def _without_history() -> Any:
    return contextlib.nullcontext() if _is_nested() else torch.no_grad()


def _call_pure(fn: FlatFunction, arrays: list[Array]) -> list[Array]:
    def versions() -> list[int]:
        unwrapped = [torch.func.debug_unwrap(array) for array in arrays]
        return [0 if array.is_inference() else array._version for array in unwrapped]

    before = versions()
    outputs = fn(arrays)
    if versions() != before:
        raise impure("wrote to an argument in place")
    return outputs


def _detached(arrays: list[Array]) -> list[Array]:
    return arrays if _is_nested() else [array.detach() for array in arrays]


def _apart_from(inputs: list[Array], outputs: list[Array]) -> list[Array]:
    """Copy each result that is a view of a Parameter, which a later assignment would change."""
    taken = {x.untyped_storage().data_ptr() for x in inputs if type(x) is torch.nn.Parameter}
    if not taken or _is_nested():
        return outputs
    return [
        y.clone() if type(y) in PLAIN and y.untyped_storage().data_ptr() in taken else y
        for y in outputs
    ]


def _record(fn: FlatFunction, examples: list[Array], mode: str) -> Any:
    from polyarray_torch._symbolic import record  # Imports SymPy, which is slow.

    with _RECORDING, torch.no_grad():
        return record(lambda *arrays: _call_pure(fn, list(arrays)), examples, mode)


def _call_unless_recording(graph: Any, inputs: list[Array]) -> Any:
    try:
        return graph(*inputs)
    except RuntimeError as error:
        if "using FX to symbolically trace" not in str(error):
            raise
        return None


def _by_device(fn: FlatFunction, build: Callable[[list[Array]], Any]) -> FlatFunction:
    """Call the graph that `build` makes. A graph fixes its inputs' devices and strides."""
    graphs: dict[tuple[Any, ...], Any] = {}

    def run(arrays: list[Array]) -> list[Array]:
        if _is_nested():
            return _call_pure(fn, arrays)
        inputs = [(x.detach() if x.requires_grad else x).contiguous() for x in arrays]
        key = tuple([x.device for x in inputs])
        with torch.no_grad():
            outputs = _call_unless_recording(graphs[key], inputs) if key in graphs else None
            if outputs is None:
                with _RECORDING:
                    if key not in graphs:
                        graphs[key] = build(inputs)
                    outputs = graphs[key](*inputs)
        return _apart_from(arrays, [y.detach() if y.requires_grad else y for y in outputs])

    return run


def jit(fn: FlatFunction) -> FlatFunction:
    def build(inputs: list[Array]) -> Any:
        # One tensor given twice would be recorded as one input.
        graph = _record(fn, [x.detach() for x in inputs], "fake")
        if not any(node.op == "call_function" for node in graph.graph.nodes):
            return graph  # torch.compile objects to having nothing to do.

        def call(*arrays: Array) -> Any:
            return graph.forward(*arrays)

        # torch.compile limits recompiles per code object, so each function gets its own.
        own = types.FunctionType(call.__code__.replace(), globals(), closure=call.__closure__)
        return torch.compile(own, fullgraph=True, dynamic=False)

    return _by_device(fn, build)


def trace(fn: FlatFunction, specs: list[tuple[tuple[Any, ...], Any]]) -> FlatFunction:
    from polyarray_torch._symbolic import SymbolicScope

    def record(devices: list[Any]) -> Any:
        scope = SymbolicScope()
        examples = [scope.tensor(*spec, device) for spec, device in zip(specs, devices)]
        graph = _record(fn, examples, "symbolic")
        if pinned := scope.pinned():
            raise BackendError(f"the traced function doesn't work for every size of {pinned[0]}")
        return graph

    on_cpu = record(["cpu"] * len(specs))
    return _by_device(
        fn, lambda xs: on_cpu if all(x.is_cpu for x in xs) else record([x.device for x in xs])
    )


def vmap(fn: FlatFunction, arrays: list[Array], axes: list[int | None]) -> list[Array]:
    def mapped(inputs: list[Array]) -> list[Array]:
        # vmap insists on an output.
        return [*_call_pure(fn, inputs), torch.zeros(())]

    with _without_history():
        # Copies, so that a function that writes in place fails before it harms the caller's data.
        inputs = arrays if _is_nested() else [array.clone() for array in arrays]
        outputs = torch.func.vmap(mapped, in_dims=(axes,), randomness="different")(inputs)
    return _detached(list(outputs[:-1]))


def vjp(
    fn: FlatFunction, arrays: list[Array], wanted: list[int]
) -> tuple[list[Array], Callable[[list[Array | None]], list[Array]]]:
    def of_wanted(chosen: list[Array]) -> tuple[list[Array], list[Array]]:
        replaced = dict(zip(wanted, chosen))
        # Copies of the others, so that a function that writes to one fails without harming it.
        inputs = [replaced[i] if i in replaced else x.clone() for i, x in enumerate(arrays)]
        outputs = _call_pure(fn, inputs)
        # torch.func.vjp takes only inexact outputs, and insists on one.
        return [*filter(_is_inexact, outputs), torch.zeros(())], outputs

    originals, arrays = arrays, _detached(arrays)
    with torch.enable_grad():  # Or an LSTM's kernel keeps nothing for its backward pass.
        inexact, pullback, outputs = torch.func.vjp(
            of_wanted, [arrays[i] for i in wanted], has_aux=True
        )

    def pull(cotangents: list[Array | None]) -> list[Array]:
        if not wanted:
            return []
        given = [c for y, c in zip(outputs, cotangents) if _is_inexact(y)] + [None]
        filled = [torch.zeros_like(y) if c is None else c for y, c in zip(inexact, given)]
        with _without_history():
            return list(pullback(filled)[0])

    return _apart_from(originals, _detached(outputs)), pull


def _is_inexact(array: Array) -> bool:
    return bool(array.is_floating_point() or array.is_complex())
