"""Records the body of a loop as a graph of its own, with what it closes over among its inputs."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode
from torch.overrides import TorchFunctionMode

from polyarray.backend import Array, FlatFunction, impure
from polyarray_torch._autodiff import KeepsGradients
from polyarray_torch._dtypes import is_inexact
from polyarray_torch._graphs import Graph
from polyarray_torch._modes import fake_mode
from polyarray_torch._operands import map_tensors
from polyarray_torch._private import (
    FakeTensor,
    FakeTensorMode,
    count_writes,
    without_dispatch_modes,
    without_transforms,
)

_innermost: ContextVar["_Captures | None"] = ContextVar("polyarray_torch_body", default=None)


class _Captures(TorchFunctionMode):  # type: ignore[misc]
    """Puts a stand-in in the place of each tensor from outside, before an operation sees it."""

    def __init__(self, shapes: Any) -> None:
        super().__init__()
        self.mode = FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
        self.found: dict[int, tuple[Array, Array]] = {}
        self._is_differentiated = torch.is_grad_enabled()

    def stand_in(self, like: Array, shape: Sequence[Any]) -> Array:
        with disable_proxy_modes_tracing(), without_transforms(), self.mode:
            with torch.inference_mode(False):  # An inference tensor doesn't count its writes.
                made = torch.empty(shape, dtype=like.dtype, device=like.device)
            return made.requires_grad_(self._is_differentiated and is_inexact(made))

    def _inside(self, tensor: Array) -> Array:
        bare = torch.func.debug_unwrap(tensor)
        if isinstance(bare, FakeTensor) and bare.fake_mode is self.mode:
            return tensor
        if id(tensor) not in self.found:
            self.found[id(tensor)] = tensor, self.stand_in(tensor, tensor.shape)
        return self.found[id(tensor)][1]

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Below the dispatcher, the recorder's own calls come through here too.
        if _innermost.get() is self and fake_mode() is self.mode:
            args, kwargs = map_tensors(self._inside, (args, kwargs))
        return fn(*args, **(kwargs or {}))


class Body:
    """A function of some arguments and then of `captured`, the tensors that it closes over."""

    def __init__(
        self, fn: FlatFunction, arguments: list[Array], rows: Sequence[Array] = ()
    ) -> None:
        """After `arguments`, the function takes one row of each of `rows`."""
        sizes = _named_sizes()
        # The body can use a named size only if one of its inputs has it.
        bearers = [torch.empty((size, 0)) for size in sizes]
        likes = [(x, x.shape) for x in arguments] + [(x, x.shape[1:]) for x in rows]
        count, outer = len(likes), fake_mode()
        likes += [(x, x.shape) for x in bearers]
        captures = _Captures(None if outer is None else outer.shape_env)

        def recorded(arrays: list[Array]) -> list[Array]:
            with captures, KeepsGradients():
                return [output.contiguous() for output in fn(arrays[:count])]

        with _alone(captures):
            inputs = [captures.stand_in(*like) for like in likes]
            with captures.mode:
                self.graph = Graph(recorded, inputs, "real")
        if any(count_writes(stand_in) for _, stand_in in captures.found.values()):
            raise impure("wrote to a tensor that a loop closes over")
        used = self.graph.take_as_inputs([stand_in for _, stand_in in captures.found.values()])
        outside = [tensor for tensor, _ in captures.found.values()]
        self.captured = bearers + list(itertools.compress(outside, used))

    def uses(self) -> list[set[int]]:
        """Give, for each output, the indices of the inputs that it is computed from."""
        graph = self.graph.module.graph
        inputs = graph.find_nodes(op="placeholder")
        found = {node: {index} for index, node in enumerate(inputs)}
        # A write in place joins values that the graph's edges don't.
        if any(x.op == "call_function" and x.is_impure() for x in graph.nodes):
            return [set(range(len(inputs))) for _ in graph.output_node().args[0]]
        for node in graph.nodes:
            found.setdefault(node, set().union(*map(found.__getitem__, node.all_input_nodes)))
        return [found[node] for node in graph.output_node().args[0]]


def _named_sizes() -> list[Any]:
    recorder = get_proxy_mode()
    inputs = [] if recorder is None else recorder.tracer.graph.find_nodes(op="placeholder")
    shapes = [getattr(node.meta.get("val"), "shape", ()) for node in inputs]
    return list({str(n): n for shape in shapes for n in shape if not isinstance(n, int)}.values())


@contextlib.contextmanager
def _alone(captures: _Captures) -> Iterator[None]:
    """Set the outer recordings and transforms aside."""
    token = _innermost.set(captures)
    try:
        with without_dispatch_modes(), without_transforms():
            yield
    finally:
        _innermost.reset(token)
