"""jit, trace and vmap for functions of flat lists of tensors."""

from collections.abc import Callable
from typing import Any

import torch
from numpy import ndarray

from polyarray import BackendError
from polyarray.backend import Array, FlatFunction
from polyarray_torch._dtypes import from_host, is_inexact
from polyarray_torch._generator import plain_draws
from polyarray_torch._history import Dependence, History, derivatives_taken, sources_of, stand_in
from polyarray_torch._memory import apart, shared, without_writes
from polyarray_torch._modes import PLAIN, is_nested
from polyarray_torch._private import matcher
from polyarray_torch._readings import Readings


class _Graphs:
    """Calls the graph that `build` makes. A graph fixes its inputs' devices and strides."""

    def __init__(
        self, fn: FlatFunction, build: Callable[[list[Array], bool], "Recorded"], history: History
    ) -> None:
        self._fn, self._build, self._history = fn, build, history
        self._graphs: dict[tuple[Any, ...], Recorded] = {}
        self._usual: tuple[Callable[..., bool], Any, Any] | None = None
        """A test for tensors just like an earlier call's, with its graph and dependence."""

    def run(self, given: list[Array]) -> list[Array]:
        if torch.compiler.is_dynamo_compiling():  # It would compile the replay, without our checks.
            return torch.compiler.disable(self.run)(given)  # type: ignore[no-any-return]
        arrays = [from_host(x) if type(x) is ndarray else x for x in given]
        if is_nested():
            return without_writes(self._fn, _together(arrays, given))
        history, usual, was_enabled = self._history, self._usual, torch.is_grad_enabled()
        mode = history.mode() if was_enabled else None
        flows = mode == "flows"
        outputs: list[Array]
        torch.set_grad_enabled(flows)  # As a `with` block, it takes as long as a small kernel.
        try:
            if usual and not flows and usual[0](*(tensors := arrays + usual[1].constants)):
                outputs, (chosen, pick) = usual[1](arrays), usual[2]
            else:
                outputs, recorded = self._run_any(_together(arrays, given), flows)
                tensors = arrays + recorded.graph.constants
                chosen, pick = recorded.dependence.find(tensors)
        finally:
            torch.set_grad_enabled(was_enabled)
        if mode != "guarded":
            return outputs
        return history.guard(outputs, chosen, pick(tensors), ndarray in map(type, given))

    def _run_any(self, arrays: list[Array], flows: bool) -> tuple[list[Array], "Recorded"]:
        inputs = [x.resolve_conj().resolve_neg().contiguous() for x in arrays]
        key = (flows, *[(x.device, flows and x.requires_grad) for x in inputs])
        recorded = self._graphs.get(key)
        if recorded is None or not recorded.is_current():
            recorded = self._graphs[key] = self._build(inputs, flows)
        graph = recorded.graph
        if flows and graph.steers_autograd:
            outputs = without_writes(self._fn, arrays)
            return apart(outputs, shared(arrays, outputs)), recorded
        outputs, tensors = graph(inputs), inputs + graph.constants
        is_usual = not (flows or recorded.readings.found)
        if is_usual and all(type(x) in PLAIN and x.layout is torch.strided for x in tensors):
            self._usual = matcher(tensors), graph, recorded.dependence.find(tensors)
        return outputs, recorded


class Recorded:
    """A graph, and what its outputs depend on."""

    def __init__(
        self, fn: FlatFunction, examples: list[Array], mode: str, history: History
    ) -> None:
        from polyarray_torch._graphs import Graph  # Imports SymPy, which is slow.

        def noting(arrays: list[Array]) -> list[Array]:
            with self.readings:
                return fn(arrays)

        taken: list[None] = []
        self.readings = Readings()
        token = derivatives_taken.set(taken)
        try:
            self.graph = graph = Graph(noting, examples, mode)
        finally:
            derivatives_taken.reset(token)
        self.dependence = Dependence(graph.module, graph.constants, history.held(), bool(taken))

    def is_current(self) -> bool:
        return self.graph.is_current() and self.readings.hold()


def _together(arrays: list[Array], given: list[Array]) -> list[Array]:
    """Put the tensors that were given as host arrays on the device of the first other one."""
    own = next((x for x in given if type(x) is not ndarray), None)
    if own is None or own.is_cpu:
        return arrays
    return [x if x is old else x.to(own.device) for x, old in zip(arrays, given)]


def jit(fn: FlatFunction, fuse: bool | None, history: History) -> FlatFunction:
    def build(inputs: list[Array], flows: bool) -> Recorded:
        # One tensor given twice would be recorded as one input.
        with torch.inference_mode(False), torch.set_grad_enabled(flows):  # It may take gradients.
            examples = [x.clone() if x.is_inference() else x for x in inputs]
            examples = [x.detach().requires_grad_(flows and x.requires_grad) for x in examples]
            recorded = Recorded(fn, examples, "fake", history)
        # A compiled backward pass can run only once, and has no derivative of its own.
        has_history = flows and any(x.requires_grad for x in inputs + recorded.graph.constants)
        recorded.graph.tune(False if has_history else fuse, has_history)
        return recorded

    return _Graphs(fn, build, history).run


def trace(fn: FlatFunction, specs: list[tuple[Any, Any]], history: History) -> FlatFunction:
    from polyarray_torch._symbolic import SymbolicScope

    def record(devices: list[Any], flows: bool) -> Recorded:
        scope = SymbolicScope()
        examples = [scope.tensor(*spec, device) for spec, device in zip(specs, devices)]
        for example in examples:
            example.requires_grad_(flows and is_inexact(example))
        with torch.set_grad_enabled(flows), plain_draws():
            recorded = Recorded(fn, examples, "symbolic", history)
        if pinned := scope.pinned():
            raise BackendError(f"the traced function doesn't work for every size of {pinned[0]}")
        recorded.graph.tune(False, flows)
        return recorded

    first_flows = history.mode() == "flows"
    first = record(["cpu"] * len(specs), first_flows)

    def build(inputs: list[Array], flows: bool) -> Recorded:
        serves = all(x.is_cpu for x in inputs) and first_flows >= flows and first.is_current()
        return first if serves else record([x.device for x in inputs], flows)

    return _Graphs(fn, build, history).run


def vmap(
    fn: FlatFunction, arrays: list[Array], axes: list[int | None], history: History
) -> list[Array]:
    def mapped(inputs: list[Array]) -> list[Array]:
        # vmap insists on an output.
        return [*without_writes(fn, inputs), torch.zeros(())]

    run = torch.func.vmap(mapped, in_dims=(axes,), randomness="different")
    if is_nested():
        # A view shows a tensor to the body of an enclosing loop, which may have closed over it.
        return list(run([x.view_as(x) for x in arrays])[:-1])
    return call(lambda own: list(run(own)[:-1]), arrays, history)


def call(fn: FlatFunction, arrays: list[Array], history: History) -> list[Array]:
    """Call a function eagerly, as an outermost transform."""
    if is_nested():
        return without_writes(fn, arrays)
    flows, is_guarded = (mode := history.mode()) == "flows", mode == "guarded"
    # For the guard, the history shows which tensors the function used.
    with torch.set_grad_enabled(flows or is_guarded):
        own = [x if flows else x.detach() for x in arrays]
        own = [stand_in(y, x) if is_guarded and x.requires_grad else y for x, y in zip(arrays, own)]
        # Copies, so that a function that writes in place fails before it harms the caller's data.
        outputs = without_writes(fn, [x.clone() for x in own])
    results = outputs if flows else [output.detach() for output in outputs]
    results = apart(results, shared([], results))
    if not is_guarded:
        return results
    chosen = [i for i, x in enumerate(outputs) if x.requires_grad]
    chosen = sorted(set(chosen).difference(history.held() if chosen else ()))
    return history.guard(results, chosen, sources_of([outputs[i] for i in chosen]))
