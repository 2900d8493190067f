"""Notes the closed-over tensors whose values Python reads while a function is recorded."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from polyarray.backend import Array
from polyarray_torch._modes import PLAIN

_READERS = frozenset(
    getattr(torch.Tensor, name)
    for name in (
        *["item", "tolist", "numpy", "__array__", "__format__"],
        *["__float__", "__int__", "__index__", "__bool__", "__complex__"],
    )
)


class Readings(TorchFunctionMode):  # type: ignore[misc]
    """A graph has those values built in, so it serves only while they stay the same."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[int, tuple[Array, str]] = {}
        self._made: dict[int, tuple[Array, list[Array]]] = {}
        """The results that fake mode has worked out for real, each with what it came from."""

    def _sources(self, operand: Any) -> list[Array]:
        made = self._made.get(id(operand))
        return made[1] if made else [operand] * (type(operand) in PLAIN)

    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = fn(*args, **(kwargs or {}))
        sources = [real for x in args for real in self._sources(x)]
        if fn in _READERS:
            self.found |= {id(x): (x, _values(x)) for x in sources if id(x) not in self.found}
        elif sources and (type(result) in PLAIN or getattr(result, "constant", None) is not None):
            self._made[id(result)] = result, list({id(x): x for x in sources}.values())
        return result

    def hold(self) -> bool:
        return all(_values(tensor) == values for tensor, values in self.found.values())


def _values(tensor: Array) -> str:
    return repr(tensor.tolist())  # As text, NaN equals itself.
