"""One step of a recurrent network, with torch's equations and order of gates."""

from typing import Any

import polyarray as pa
from polyarray import ops
from polyarray._inputs import arrays, cast, device_of, differ, integer, integers, shown
from polyarray.backend import Array
from polyarray.nn._dense import Linear
from polyarray.nn._weights import keys


class _Cell(pa.Module):
    def __init__(self, inputs: int, hidden: int, gates: int, key: Array) -> None:
        self.hidden, (first, second) = integer("hidden", hidden), keys(key, 2)
        self.input = Linear(inputs, gates * self.hidden, key=first)
        self.recurrent = Linear(self.hidden, gates * self.hidden, key=second)

    def _zeros(self, batch_shape: Any) -> Array:
        weight = self.recurrent.weight.value
        shape = (*integers("batch_shape", batch_shape, 0), self.hidden)
        return pa.array_namespace(weight).zeros(shape, dtype=weight.dtype, device=device_of(weight))

    def _read(self, x: Array, **state: Array) -> list[Any]:
        """Give the namespace, the input's share of the gates, and each array of the state."""
        xp, fresh, *parts = arrays(x=self.input(x), **state)
        wanted = (*fresh.shape[:-1], self.hidden)
        for part in parts:
            if differ(part.shape, wanted):
                raise pa.NestError(
                    f"{self.name}: expected a state of shape {shown(wanted)}, found "
                    f"{shown(part.shape)}; call cell(state, x), from cell.initial(x.shape[:-1])"
                )
        return [xp, fresh, *[cast(xp, part, fresh.dtype) for part in parts]]

    def _gates(self, x: Array) -> list[Array]:
        return [x[..., i : i + self.hidden] for i in range(0, x.shape[-1], self.hidden)]


class GRUCell(_Cell):
    """A gated recurrent unit. `cell(state, x)` gives `(state, output)`, so `pa.scan` takes it.

    >>> cell = nn.GRUCell(3, 8, key=pa.random.key(0))
    >>> pa.scan(cell, cell.initial(2), np.ones((5, 2, 3)))[1].shape
    (5, 2, 8)
    """

    def __init__(self, inputs: int, hidden: int, *, key: Array) -> None:
        super().__init__(inputs, hidden, 3, key)

    def initial(self, batch_shape: Any = ()) -> Array:
        """Give the state of zeros, `[*batch_shape, hidden]`."""
        return self._zeros(batch_shape)

    def __call__(self, state: Array, x: Array) -> tuple[Array, Array]:
        xp, fresh, state = self._read(x, state=state)
        new, old = self._gates(fresh), self._gates(self.recurrent(state))
        reset, keep = ops.sigmoid(new[0] + old[0]), ops.sigmoid(new[1] + old[1])
        candidate = xp.tanh(new[2] + reset * old[2])
        state = candidate + keep * (state - candidate)
        return state, state


class LSTMCell(_Cell):
    """A long short-term memory, called as `GRUCell` is. Its state is `(output, memory)`.

    >>> cell = nn.LSTMCell(3, 8, key=pa.random.key(0))
    >>> state, output = cell(cell.initial(), np.ones(3))
    >>> len(state), output.shape
    (2, (8,))
    """

    def __init__(self, inputs: int, hidden: int, *, key: Array) -> None:
        super().__init__(inputs, hidden, 4, key)

    def initial(self, batch_shape: Any = ()) -> tuple[Array, Array]:
        """Give the state of zeros: two arrays of `[*batch_shape, hidden]`."""
        return self._zeros(batch_shape), self._zeros(batch_shape)

    def __call__(self, state: Any, x: Array) -> tuple[tuple[Array, Array], Array]:
        if not isinstance(state, (tuple, list)) or len(state) != 2:
            raise pa.NestError(
                f"{self.name}: expected a pair as the state, found {type(state).__name__}; "
                "call cell(state, x), from cell.initial(x.shape[:-1])"
            )
        xp, fresh, output, memory = self._read(x, output=state[0], memory=state[1])
        write, keep, candidate, show = self._gates(fresh + self.recurrent(output))
        memory = ops.sigmoid(keep) * memory + ops.sigmoid(write) * xp.tanh(candidate)
        output = ops.sigmoid(show) * xp.tanh(memory)
        return (output, memory), output
