"""jit, trace and vmap for functions of flat lists of tensors."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from polyarray import BackendError
from polyarray.backend import Array, FlatFunction
from polyarray_torch._generator import plain_draws
from polyarray_torch._history import History, sources
from polyarray_torch._memory import apart, call_pure, shared
from polyarray_torch._modes import is_nested

if TYPE_CHECKING:
    from polyarray_torch._graphs import Graph  # Imports SymPy, which is slow.


def _by_device(
    fn: FlatFunction, build: Callable[[list[Array], bool], "Graph"], history: History
) -> FlatFunction:
    """Call the graph that `build` makes. A graph fixes its inputs' devices and strides."""
    graphs: dict[tuple[Any, ...], Graph] = {}

    def run(arrays: list[Array]) -> list[Array]:
        if is_nested():
            return call_pure(fn, arrays)
        flows, warns = history.flows(), history.would_warn()
        with torch.set_grad_enabled(flows):
            inputs = [x.resolve_conj().resolve_neg().contiguous() for x in arrays]
            key = (flows, *[(x.device, flows and x.requires_grad) for x in inputs])
            graph = graphs.get(key)
            if graph is None or not graph.is_current():
                graph = graphs[key] = build(inputs, flows)
            if flows and graph.steers_autograd:
                outputs = call_pure(fn, arrays)
                return apart(outputs, shared(arrays, outputs))
            outputs = graph(inputs)
        if warns:
            history.cut([*arrays, *graph.constants])
        return outputs

    return run


def jit(fn: FlatFunction, fuses: bool, history: History) -> FlatFunction:
    def build(inputs: list[Array], flows: bool) -> "Graph":
        from polyarray_torch._graphs import Graph

        # One tensor given twice would be recorded as one input.
        examples = [x.detach().requires_grad_(flows and x.requires_grad) for x in inputs]
        graph = Graph(fn, examples, "fake")
        if fuses and not (flows and graph.steers_autograd):
            graph.compile(examples)
        return graph

    return _by_device(fn, build, history)


def trace(fn: FlatFunction, specs: list[tuple[Any, Any]], history: History) -> FlatFunction:
    from polyarray_torch._graphs import Graph
    from polyarray_torch._symbolic import SymbolicScope

    def record(devices: list[Any], flows: bool) -> Graph:
        scope = SymbolicScope()
        examples = [scope.tensor(*spec, device) for spec, device in zip(specs, devices)]
        for example in examples:
            example.requires_grad_(flows and (example.is_floating_point() or example.is_complex()))
        with torch.set_grad_enabled(flows), plain_draws():
            graph = Graph(fn, examples, "symbolic")
        if pinned := scope.pinned():
            raise BackendError(f"the traced function doesn't work for every size of {pinned[0]}")
        return graph

    first_flows = history.flows()
    first = record(["cpu"] * len(specs), first_flows)

    def build(inputs: list[Array], flows: bool) -> Graph:
        serves = all(x.is_cpu for x in inputs) and first_flows >= flows and first.is_current()
        return first if serves else record([x.device for x in inputs], flows)

    return _by_device(fn, build, history)


def vmap(
    fn: FlatFunction, arrays: list[Array], axes: list[int | None], history: History
) -> list[Array]:
    def mapped(inputs: list[Array]) -> list[Array]:
        # vmap insists on an output.
        return [*call_pure(fn, inputs), torch.zeros(())]

    run = torch.func.vmap(mapped, in_dims=(axes,), randomness="different")
    if is_nested():
        return list(run(arrays)[:-1])
    flows, warns = history.flows(), history.would_warn()
    # For the warning, the history shows which closed-over tensors the function used.
    with torch.set_grad_enabled(flows or warns):
        # Copies, so that a function that writes in place fails before it harms the caller's data.
        outputs = list(run([(x if flows else x.detach()).clone() for x in arrays])[:-1])
    if warns:
        history.cut([*arrays, *sources(outputs)])
    outputs = outputs if flows else [output.detach() for output in outputs]
    return apart(outputs, shared([], outputs))
