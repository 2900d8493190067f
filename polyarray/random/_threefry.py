"""The Threefry-2x32 hash, and arithmetic on its 32-bit words, in Array API functions.

Words are uint32, or int32 with the same bits. Sums and products wrap around.
"""

from typing import Any

from polyarray.backend import Array

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def threefry(xp: Any, k0: Array, k1: Array, x0: Array, x1: Array) -> tuple[Array, Array]:
    """Hash a counter `(x0, x1)` with a key `(k0, k1)`, in the 20 rounds of Salmon et al. (2011)."""
    keys = k0, k1, xp.bitwise_xor(xp.bitwise_xor(k0, k1), _PARITY)
    x0, x1 = xp.add(x0, k0), xp.add(x1, k1)
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x0 = xp.add(x0, x1)
            x1 = xp.bitwise_xor(_rotate(xp, x1, distance), x0)
        x0 = xp.add(x0, keys[group % 3])
        x1 = xp.add(x1, xp.add(keys[(group + 1) % 3], group))
    return x0, x1


def _rotate(xp: Any, x: Array, distance: int) -> Array:
    return xp.bitwise_or(xp.bitwise_left_shift(x, distance), shift_right(xp, x, 32 - distance))


def shift_right(xp: Any, x: Array, distance: int) -> Array:
    """Shift zeros in, where a signed word would copy its sign."""
    shifted = xp.bitwise_right_shift(x, distance)
    return shifted if x.dtype == xp.uint32 else xp.bitwise_and(shifted, (1 << 32 - distance) - 1)


def high_product(xp: Any, a: Array, b: Array) -> Array:
    """Give the high word of a product. It works in halves, since int64 may not be there."""
    a0, a1 = xp.bitwise_and(a, 0xFFFF), shift_right(xp, a, 16)
    b0, b1 = xp.bitwise_and(b, 0xFFFF), shift_right(xp, b, 16)
    first = xp.add(xp.multiply(a1, b0), shift_right(xp, xp.multiply(a0, b0), 16))
    second = xp.add(xp.multiply(a0, b1), xp.bitwise_and(first, 0xFFFF))
    carried = xp.add(shift_right(xp, first, 16), shift_right(xp, second, 16))
    return xp.add(xp.multiply(a1, b1), carried)


def carry(xp: Any, a: Array, b: Array) -> Array:
    """Give 1 where a sum wraps around, and 0 elsewhere."""
    half = xp.add(xp.bitwise_and(a, b), shift_right(xp, xp.bitwise_xor(a, b), 1))
    return shift_right(xp, half, 31)
