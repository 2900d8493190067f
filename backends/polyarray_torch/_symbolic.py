"""Makes tensors without data, with symbolic sizes, and records what a function does to them."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes


class SymbolicScope:
    """Makes fake tensors that can meet in one operation, and in which a name is one size."""

    def __init__(self) -> None:
        self._shapes = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self._shapes, allow_non_fake_inputs=True)
        self._named: dict[str, Any] = {}

    def tensor(self, shape: tuple[Any, ...], dtype: Any, device: Any = "cpu") -> Any:
        sizes = [self._size(size) for size in shape]
        with self.mode:
            return torch.empty(sizes, dtype=dtype, device=device)

    def pinned(self) -> list[str]:
        """List the names that operations have since forced to equal another size."""
        return [name for name, size in self._named.items() if size.node.expr != size.node._expr]

    def _size(self, size: int | str | None) -> Any:
        if isinstance(size, int):
            return size
        if size is not None and size in self._named and size not in self.pinned():
            return self._named[size]
        # An unbacked size has no example value, so a Python branch on it raises rather than
        # being fixed for all sizes.
        with self._shapes.ignore_fresh_unbacked_symbols():
            symbol = self._shapes.create_unbacked_symint()
        torch._check(symbol >= 0)
        if size is not None:
            self._named[size] = symbol
        return symbol


class _Undo(TorchDispatchMode):  # type: ignore[misc]
    """Notes the real tensors that are written, since fake mode does some arithmetic for real."""

    def __init__(self) -> None:
        super().__init__()
        self.saved: dict[int, tuple[Any, Any]] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        target = args[0] if args and op._schema.is_mutable else None
        is_real = isinstance(target, torch.Tensor) and not isinstance(target, FakeTensor)
        if is_real and id(target) not in self.saved:
            with _disable_current_modes():
                self.saved[id(target)] = target, torch.clone(target)
        return op(*args, **(kwargs or {}))


def record(fn: Any, examples: list[Any], mode: str) -> Any:
    """Give the graph of a call, leaving such things as a batch norm's counter as they were."""
    undo = _Undo()

    def watched(*arrays: Any) -> Any:
        with undo:
            return fn(*arrays)

    try:
        return make_fx(watched, tracing_mode=mode, _allow_non_fake_inputs=True)(*examples)
    finally:
        for tensor, before in reversed(undo.saved.values()):
            tensor.copy_(before)
