"""Attention with several heads."""

from typing import Any

import polyarray as pa
from polyarray import ops
from polyarray._inputs import arrays, cast, differ, integer, is_float, product, shown, sizes
from polyarray.backend import Array
from polyarray.nn._dense import Linear
from polyarray.nn._weights import keys


class Attention(pa.Module):
    """`ops.attention` between the `Linear` layers `query`, `key`, `value` and `output`.

    Args:
        depth: The last axis of the input and of the result, which the heads share out.
        heads: How many heads the queries have.
        kv_heads: How many the keys and values have, if fewer. It divides `heads`.

    >>> layer = nn.Attention(8, 4, key=pa.random.key(0), kv_heads=2)
    >>> layer(np.ones((2, 5, 8)), causal=True).shape, layer(np.ones((1, 8)), np.ones((7, 8))).shape
    ((2, 5, 8), (1, 8))
    """

    def __init__(self, depth: int, heads: int, *, key: Array, kv_heads: int | None = None) -> None:
        depth, self.heads = integer("depth", depth), integer("heads", heads)
        self.kv_heads = self.heads if kv_heads is None else integer("kv_heads", kv_heads)
        if depth % self.heads:
            raise pa.NestError(f"at heads: expected a divisor of depth, {depth}, found {heads}")
        if self.heads % self.kv_heads:
            raise pa.NestError(f"at kv_heads: expected a divisor of {heads}, found {kv_heads}")
        shared = depth // self.heads * self.kv_heads
        self.query, self.key, self.value, self.output = [
            Linear(depth, width, key=own)
            for width, own in zip((depth, shared, shared, depth), keys(key, 4))
        ]

    def __call__(
        self,
        x: Array,
        context: Array | None = None,
        *,
        mask: Array | None = None,
        causal: bool = False,
        bias: Array | None = None,
    ) -> Array:
        """Let `x`, `[*batch, queries, depth]`, attend to `context`, or else to itself.

        `mask` and `bias` are broadcast to `[*batch, heads, queries, keys]`.
        """
        context = x if context is None else context
        xp, q, k, v = arrays(q=self.query(x), k=self.key(context), v=self.value(context))
        if min(len(q.shape), len(k.shape)) < 2 or differ(q.shape[:-2], k.shape[:-2]):
            raise pa.NestError(
                f"{self.name}: expected [*batch, length, depth] with one batch for x and context, "
                f"found {shown(q.shape)} and "
                f"{shown((*k.shape[:-1], q.shape[-1]))}"
            )
        shape = sizes(q)
        count, depth = product(shape[:-2]), shape[-1] // self.heads
        q, k, v = [
            xp.reshape(part, (count, sizes(part)[-2], part.shape[-1] // depth, depth))
            for part in (q, k, v)
        ]
        mask, bias = [self._flat(q, part, shape[:-2], count) for part in (mask, bias)]
        bias = cast(xp, bias, q.dtype) if bias is not None and is_float(xp, bias) else bias
        return self.output(xp.reshape(ops.attention(q, k, v, mask, causal, bias=bias), shape))

    def _flat(self, q: Array, x: Any, batch: tuple[Any, ...], count: Any) -> Any:
        """Give a mask or a bias one batch axis, as the queries have."""
        if x is None:
            return None
        xp, x, _ = arrays(mask=x, q=q)
        if len(x.shape) <= 3 or len(batch) == 1:
            return x
        own = sizes(x)[:-3]
        pairs = zip(own[::-1], batch[::-1])
        if len(own) > len(batch) or any(differ([a], [1]) and differ([a], [b]) for a, b in pairs):
            raise pa.NestError(
                f"{self.name}: expected a mask or bias that broadcasts to the batch {shown(batch)} "
                f"and then [heads, queries, keys], found {shown(x.shape)}"
            )
        return xp.reshape(xp.broadcast_to(x, (*batch, *sizes(x)[-3:])), (count, *sizes(x)[-3:]))
