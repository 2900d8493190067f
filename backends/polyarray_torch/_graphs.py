"""Records what a function does to fake tensors, and replays or compiles that graph.

So the Python code runs once for each trace and raises its own errors, as in the other frameworks.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from polyarray import BackendError
from polyarray.backend import Array, FlatFunction
from polyarray_torch import _bounds
from polyarray_torch._memory import apart, call_pure, shared

RECORDING = threading.RLock()
"""Recording patches torch for the whole process."""


class _Observer(TorchDispatchMode):  # type: ignore[misc]
    """Notes what a graph can't hold."""

    def __init__(self) -> None:
        super().__init__()
        self.saved: dict[int, tuple[Any, Any]] = {}
        """The real tensors that are written, since fake mode does some arithmetic for real."""
        self.steers_autograd = False
        """Whether a `no_grad` block, a hook or an `autograd.Function` has a say in a gradient."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target = args[0] if args and op._schema.is_mutable else None
        is_real = isinstance(target, torch.Tensor) and not isinstance(target, FakeTensor)
        if is_real and id(target) not in self.saved:
            with _disable_current_modes():
                self.saved[id(target)] = target, torch.clone(target)
        for operand in torch.utils._pytree.tree_leaves(args) if op.namespace != "prim" else ():
            if getattr(operand, "requires_grad", False):
                is_hooked = isinstance(operand, FakeTensor) and operand._backward_hooks
                self.steers_autograd |= bool(is_hooked) or not torch.is_grad_enabled()
        return op(*args, **(kwargs or {}))


class Graph:
    """One recording of a function."""

    def __init__(self, fn: FlatFunction, examples: list[Array], mode: str) -> None:
        observer = _Observer()

        def observed(*arrays: Array) -> list[Array]:
            with observer:
                return call_pure(fn, list(arrays))

        with RECORDING, _without_autocast_cache():
            try:
                self.module = make_fx(observed, tracing_mode=mode, _allow_non_fake_inputs=True)(
                    *examples
                )
            finally:  # Leaves such things as a batch norm's counter as they were.
                with torch.no_grad():
                    for tensor, before in reversed(observer.saved.values()):
                        tensor.copy_(before)
        self.steers_autograd = observer.steers_autograd
        nodes = self.module.graph.find_nodes(op="get_attr")
        found = [getattr(self.module, name) for name in dict.fromkeys(x.target for x in nodes)]
        self.constants = [x for x in found if isinstance(x, torch.Tensor)]
        """The tensors that the function closes over, such as a held model's parameters."""
        self._described = self._describe()
        self._call: Callable[..., Any] = self.module.forward
        self._is_static = mode != "symbolic"
        self._shared: list[int] | None = None

    def _describe(self) -> list[Any]:
        return [(x.dtype, x.shape, x.stride(), x.device, x.requires_grad) for x in self.constants]

    def is_current(self) -> bool:
        """`model.double()` and the like change a parameter under a graph that still holds it."""
        return not self.constants or self._describe() == self._described

    def compile(self, inputs: list[Array]) -> None:
        from torch._dynamo import config, eval_frame, lookup_backend

        stance = eval_frame._stance
        name = stance.backend or "inductor"
        is_off = config.disable or stance.stance == "force_eager" or name == "eager"
        if is_off or not any(node.op == "call_function" for node in self.module.graph.nodes):
            return
        with RECORDING, torch._C._DisableAutocast():
            module, checks = _bounds.guarded(self.module, inputs)
            try:
                compiled = (name if callable(name) else lookup_backend(name))(module, inputs)
            except Exception as error:
                raise BackendError(
                    f"torch can't compile this function ({str(error).partition(chr(10))[0]}); "
                    "pass fuse=False to pa.jit to run it without a compiler"
                ) from error
        self._call = functools.partial(_bounds.call, compiled, checks) if checks else compiled

    def __call__(self, inputs: list[Array]) -> list[Array]:
        if torch._C._is_any_autocast_enabled():
            with torch._C._DisableAutocast():  # The graph has its casts already.
                return self(inputs)
        outputs = self._call(*inputs)
        indices = self._shared
        if indices is None:
            indices = shared([*inputs, *self.constants], outputs)
            self._shared = indices if self._is_static else None
        return apart(outputs, indices) if indices else list(outputs)


@contextlib.contextmanager
def _without_autocast_cache() -> Iterator[None]:
    """A cached cast of a parameter would enter the graph as a constant."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)
