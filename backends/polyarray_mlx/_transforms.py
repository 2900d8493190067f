"""jit, vmap and loops. MLX records no branch, so a function that has one is run plainly."""

from typing import Any

import mlx.core as mx

from polyarray.backend import (
    NEEDS_A_VALUE,
    Array,
    Backend,
    DType,
    FlatFunction,
    Options,
    impure,
    is_made_up,
    made_up,
)
from polyarray_mlx._arrays import aliases, lent_class
from polyarray_mlx._graphs import graph_of, mixes_bits, refuse_unchecked_indices
from polyarray_mlx._indices import check_indices, checked
from polyarray_mlx._syntax import lend
from polyarray_mlx._tracing import NeedsValues, is_transforming, lacks_values, read


def recorded(fn: FlatFunction, arrays: list[Array]) -> list[Array]:
    """Call a function on the blank arrays that MLX traces with."""

    def pure(own: list[Array]) -> list[Array]:
        is_blank = " -> " not in graph_of([], own)  # With compilation off, they may not be.
        outputs = fn(own)
        if is_blank and " -> " in graph_of([], own):
            raise impure("wrote to an argument in place")
        return outputs

    outputs = lend(pure, arrays)
    refuse_unchecked_indices(graph_of(arrays, outputs))
    return outputs


class MlxTransforms(Backend):
    def jit(self, fn: FlatFunction, options: Options) -> FlatFunction:
        errors: list[BaseException] = []
        compiled: Any = None
        is_first = False

        # An exception that passed through `mx.compile` would leave `mx.random` with a traced key.
        def traced(arrays: list[Array]) -> list[Array]:
            try:
                outputs = recorded(fn, arrays)
                if is_first:  # Later, one of MLX's own transforms may be running the function.
                    check_indices(outputs)
                return outputs
            except BaseException as error:
                errors.append(error)
                return []

        def run(arrays: list[Array]) -> list[Array]:
            nonlocal compiled, is_first
            # MLX can't map or differentiate a compiled function that closes over traced arrays.
            if errors or lent_class.get() or (compiled is None and is_transforming()):
                return self.call(fn, arrays, options)
            if is_first := compiled is None:  # Or the state of `mx.random` would be a constant.
                compiled = mx.compile(lambda own: traced(own), mx.random.state, mx.random.state)
            outputs: list[Array] = compiled(arrays)
            if not errors:
                return outputs
            compiled = None
            if not isinstance(errors[0], NeedsValues):
                raise errors.pop()
            errors[0] = NeedsValues("this function")  # Its traceback would keep arrays alive.
            return self.call(fn, arrays, options)

        return run

    def call(self, fn: FlatFunction, arrays: list[Array], options: Options | None) -> list[Array]:
        if options is None:  # A step of a loop, whose graph holds all the steps before it.
            return lend(fn, arrays)
        return checked(lambda: lend(fn, arrays), arrays)

    def vmap(
        self, fn: FlatFunction, arrays: list[Array], axes: list[int | None], options: Options
    ) -> list[Array]:
        return checked(lambda: self._mapped(fn, arrays, axes), arrays)

    def _mapped(self, fn: FlatFunction, arrays: list[Array], axes: list[int | None]) -> list[Array]:
        mapped = [mx.moveaxis(x, axis, 0) for x, axis in zip(arrays, axes) if axis is not None]

        def of_row(*row: Array) -> list[Array]:
            own = iter(row)
            return lend(fn, [x if axis is None else next(own) for x, axis in zip(arrays, axes)])

        def of_every_row(*row: Array) -> list[Array]:
            key = mx.random.state[0]
            outputs = of_row(*row)
            refuse_unchecked_indices(graph := graph_of(list(row), outputs))
            if mx.random.state[0] is not key or mixes_bits(graph):
                raise NeedsValues("this function")  # Each row draws its own noise, as in a loop.
            return outputs

        size = mapped[0].shape[0]
        if not size:
            with made_up():
                outputs = of_row(*[mx.zeros(x.shape[1:], x.dtype) for x in mapped])
            return aliases([mx.zeros((0, *y.shape), y.dtype) for y in outputs])
        if all(x.size for x in mapped):
            try:
                return aliases(mx.vmap(of_every_row)(*mapped))
            except NeedsValues:
                pass
            except (ValueError, RuntimeError) as error:  # Some operations have no rule for a batch.
                if "vmap]" not in str(error):
                    raise
        rows = [of_row(*[x[index] for x in mapped]) for index in range(size)]
        return aliases([mx.stack(list(column)) for column in zip(*rows)])

    def cond(
        self, pred: Array, if_true: FlatFunction, if_false: FlatFunction, arrays: list[Array]
    ) -> list[Array]:
        chosen = if_true if read(pred.item, "pa.cond") else if_false
        return checked(lambda: lend(chosen, arrays), arrays)

    def while_loop(
        self, go_on: FlatFunction, step: FlatFunction, carry: list[Array]
    ) -> list[Array]:
        while not is_made_up() and read(lend(go_on, carry)[0].item, "pa.while_loop"):
            carry = lend(step, carry)
        return aliases(carry)

    def explain(self, subject: DType | type | Exception) -> str | None:
        return NEEDS_A_VALUE if isinstance(subject, Exception) and lacks_values(subject) else None
