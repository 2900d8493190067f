"""Matrix products and tables."""

import itertools
from collections.abc import Callable
from typing import Any

import polyarray as pa
from polyarray import nest, ops, random
from polyarray._inputs import (
    arrays,
    cast,
    first_false,
    integer,
    integers,
    product,
    sizes as sizes_of,
)
from polyarray.backend import Array
from polyarray.nn._weights import Init, bias_for, check_single, drawn, entering, keys


class Linear(pa.Module):
    """Computes `x @ weight + bias` on the last axis. `weight` is `[inputs, outputs]`.

    Args:
        init: Takes a key and a shape, and gives the weight. By default, `init.lecun_normal`.

    >>> nn.Linear(3, 2, key=pa.random.key(0))(np.ones((5, 3))).shape
    (5, 2)
    """

    def __init__(
        self, inputs: int, outputs: int, *, key: Array, bias: bool = True, init: Init = None
    ) -> None:
        self.weight = drawn(key, (integer("inputs", inputs), integer("outputs", outputs)), init)
        self.bias = bias_for(self.weight) if bias else None

    def __call__(self, x: Array) -> Array:
        check_single(self, self.weight, 2)
        inputs = self.weight.value.shape[0]
        xp, x, weight, *bias = entering(self, x, self.weight, inputs, bias=self.bias)
        # One large product is faster than one for each member of a batch, and so is its gradient.
        batch = sizes_of(x)[:-1]
        y = xp.matmul(xp.reshape(x, (product(batch), inputs)) if len(batch) > 1 else x, weight)
        y = cast(xp, y, x.dtype) if y.dtype == xp.float32 else y  # NumPy widens bfloat16.
        # Under autocast the product is narrower than the bias, and should stay so.
        y = xp.add(y, cast(xp, bias[0], y.dtype)) if bias else y
        return xp.reshape(y, (*batch, weight.shape[1])) if len(batch) > 1 else y


class MLP(pa.Module):
    """`Linear` layers, with an activation after each but the last.

    Args:
        sizes: The width of the input, of each hidden layer and of the output.

    >>> model = nn.MLP([4, 16, 2], key=pa.random.key(0))
    >>> model(np.ones(4)).shape, len(model.layers)
    ((2,), 2)
    """

    def __init__(
        self, sizes: Any, *, key: Array, activation: Callable[[Array], Array] = ops.relu
    ) -> None:
        pairs = list(itertools.pairwise(integers("sizes", sizes)))
        if not pairs:
            raise pa.NestError(f"at sizes: expected an input and an output size, found {sizes!r}")
        if not callable(activation):
            raise pa.NestError(
                f"at activation: expected a function, such as ops.gelu, found {activation!r}"
            )
        self.layers = [Linear(*pair, key=own) for pair, own in zip(pairs, keys(key, len(pairs)))]
        # A file can hold the name of a function, so the model then loads without `like=`.
        name = getattr(activation, "__name__", "")
        self.activation = name if getattr(ops, name, None) is activation else activation

    def __call__(self, x: Array) -> Array:
        own: Any = self.activation
        activation = getattr(ops, own) if own in ops.__all__ else own
        for layer in self.layers[:-1]:
            x = activation(layer(x))
        return self.layers[-1](x)


class Embedding(pa.Module):
    """Looks up a row of `weight`, which is `[count, depth]` and starts as standard normal draws.

    >>> nn.Embedding(10, 4, key=pa.random.key(0))([[1, 2, 3]]).shape
    (1, 3, 4)
    """

    def __init__(self, count: int, depth: int, *, key: Array) -> None:
        self.weight = drawn(key, (integer("count", count), integer("depth", depth)), random.normal)

    def __call__(self, indices: Array) -> Array:
        check_single(self, self.weight, 2)
        xp, indices, weight = arrays(indices=indices, weight=self.weight)
        if "int" not in str(indices.dtype):
            found = pa.schema_of(indices).dtype  # type: ignore[attr-defined]
            raise pa.ConversionError(f"{self.name}: expected integer indices, found {found}")
        count, depth = weight.shape
        rows = xp.reshape(indices, (-1,))
        rows = rows if rows.dtype == xp.int64 else cast(xp, rows, xp.int32)
        if (wrong := first_false(xp, xp.logical_and(rows >= 0, rows < count))) is not None:
            raise pa.NestError(
                f"{self.name}: expected indices from 0 to {count - 1}, found {int(rows[wrong])}"
            )
        # A traced index that is negative must not count from the end.
        found = nest.take(weight, xp.where(rows < 0, count, rows))
        return xp.reshape(found, (*sizes_of(indices), depth))
