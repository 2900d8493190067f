"""Layers that slide a window."""

from abc import abstractmethod
from typing import Any

import polyarray as pa
from polyarray import ops
from polyarray._inputs import cast, integer, integers, product, shown, sizes
from polyarray.backend import Array
from polyarray.nn._weights import Init, bias_for, check_single, drawn, entering


class _Sliding(pa.Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        window: Any,
        *,
        key: Array,
        stride: Any = 1,
        padding: Any = "valid",
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        init: Init = None,
    ) -> None:
        inputs, outputs = integer("inputs", inputs), integer("outputs", outputs)
        self.groups = integer("groups", groups)
        if inputs % self.groups or outputs % self.groups:
            raise pa.NestError(
                f"at groups: expected a divisor of {inputs} and of {outputs}, found {groups}"
            )
        if not hasattr(window, "__len__") or not 1 <= len(window) <= 3:
            raise pa.NestError(
                "at window: expected a size for each of 1 to 3 spatial axes, such as (3, 3), "
                f"found {window!r}"
            )
        self.window = integers("window", window)
        # In a Module, a NumPy array would be a leaf.
        self.stride, self.padding, self.dilation = pa.nest.map(
            lambda x: x.tolist() if hasattr(x, "tolist") else x, (stride, padding, dilation)
        )
        self.weight = drawn(key, (*self.window, inputs // self.groups, outputs), init)
        self.bias = bias_for(self.weight) if bias else None

    @abstractmethod
    def _slide(self, *arguments: Any) -> Array: ...

    def __call__(self, x: Array) -> Array:
        rank = len(self.window) + 1
        check_single(self, self.weight, rank + 1)
        inputs = self.weight.value.shape[-2] * self.groups
        xp, x, weight, *bias = entering(self, x, self.weight, inputs, bias=self.bias)
        if len(x.shape) < rank:
            raise pa.NestError(
                f"{self.name}: expected {rank - 1} spatial axes before the channels, "
                f"found shape {shown(x.shape)}"
            )
        batch = sizes(x)[:-rank]
        x = x if len(batch) == 1 else xp.reshape(x, (product(batch), *sizes(x)[-rank:]))
        y = self._slide(x, weight, self.stride, self.padding, self.dilation, self.groups)
        y = y if len(batch) == 1 else xp.reshape(y, (*batch, *sizes(y)[1:]))
        return xp.add(y, cast(xp, bias[0], y.dtype)) if bias else y


class Conv(_Sliding):
    """Computes `ops.conv`, whose options it takes, and adds a bias.

    `window` has a size for each spatial axis. `weight` is `[*window, inputs / groups, outputs]`.

    >>> nn.Conv(3, 8, (3, 3), key=pa.random.key(0), stride=2)(np.ones((9, 9, 3))).shape
    (4, 4, 8)
    """

    def _slide(self, *arguments: Any) -> Array:
        return ops.conv(*arguments)


class ConvTranspose(_Sliding):
    """Computes `ops.conv_transpose` and adds a bias. The arguments are those of `Conv`.

    >>> nn.ConvTranspose(8, 3, (3, 3), key=pa.random.key(0), stride=2)(np.ones((4, 4, 8))).shape
    (9, 9, 3)
    """

    def _slide(self, *arguments: Any) -> Array:
        return ops.conv_transpose(*arguments)
