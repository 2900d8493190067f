"""Sums of products, named by a pattern."""

import math
from typing import Any

from polyarray._errors import NestError
from polyarray.backend import Array, Backend
from polyarray.ops._dispatch import rounding
from polyarray.ops._operands import NUMBERS, device_beside, operands, unshared
from polyarray.ops._patterns import parse
from polyarray.ops._settings import Shape, differ, equals, reshaped, shape_of, shown


def einsum(pattern: str, *arrays: Array) -> Array:
    """Multiply arrays along the axes that share a letter, and sum over those not in the result.

    Args:
        pattern: As in NumPy. A letter has one size, and the axes under `...` broadcast.
        *arrays: One array for each term.

    >>> pa.ops.einsum("...i,ij->...j", np.ones((1, 3)), np.ones((3, 2)))
    array([[3., 3.]])
    """
    if not isinstance(pattern, str) or not arrays:
        found = f"{type(pattern).__name__} and {len(arrays)} arrays"
        raise NestError(f"einsum: expected a pattern such as 'ij,jk->ik' and arrays, found {found}")
    backend, inputs = operands("einsum", NUMBERS, {f"array{i}": x for i, x in enumerate(arrays)})
    shapes = [shape_of("einsum", backend, x) for x in inputs]
    parsed = parse(pattern, tuple([len(shape) for shape in shapes]))
    if isinstance(parsed, str):
        raise _misfit(pattern, shapes, parsed)
    terms, output, dots = list(parsed[0]), parsed[1], parsed[2]
    sizes: dict[str, Any] = {}
    for term, shape in zip(terms, shapes):
        for letter, size in zip(term, shape):
            if letter in dots and equals(size, 1):
                continue
            if letter in sizes and differ(sizes[letter], size):
                what = "an axis under '...'" if letter in dots else repr(letter)
                raise _misfit(pattern, shapes, f"{what} is both {sizes[letter]} and {size}")
            if isinstance(size, int) or letter not in sizes:
                sizes[letter] = size
    for i, shape in enumerate(shapes if dots else []):
        # Not every kernel broadcasts. To leave out an axis of size 1 has the same effect.
        spread = [x for x, n in zip(terms[i], shape) if x in dots and x in sizes and equals(n, 1)]
        if spread:
            inputs[i] = backend.xp.squeeze(inputs[i], axis=tuple(map(terms[i].index, spread)))
            terms[i] = "".join([letter for letter in terms[i] if letter not in spread])
    result = _einsum(backend, *inputs, pattern=f"{','.join(terms)}->{output}")
    return unshared(backend, result) if len(inputs) == 1 else result


def _misfit(pattern: str, shapes: list[Shape], problem: str) -> NestError:
    return NestError(
        f"einsum: in {pattern!r} with shapes {', '.join(map(shown, shapes))}: {problem}"
    )


@rounding
def _einsum(backend: Backend, *arrays: Array, pattern: str) -> Array:
    left, output = pattern.split("->")
    (x, term), *rest = [_diagonals(backend, *each) for each in zip(arrays, left.split(","))]
    while rest:
        # The array that shares the most axes goes next, which puts outer products off.
        shared = [len(set(term) & set(other)) for _, other in rest]
        y, other = rest.pop(shared.index(max(shared)))
        needed = output + "".join([later for _, later in rest])
        x, term = _contract(backend, x, term, y, other, needed)
    return _arranged(backend, x, term, output)


def _diagonals(backend: Backend, x: Array, term: str) -> tuple[Array, str]:
    """Keep only the entries at which the axes of a repeated letter agree."""
    xp = backend.xp
    for letter in term:
        while term.count(letter) > 1:
            x = xp.moveaxis(x, (term.index(letter), term.rindex(letter)), (-2, -1))
            eye = xp.eye(x.shape[-1], dtype=xp.bool, device=device_beside(backend, x))
            x = xp.sum(xp.where(eye, x, xp.zeros_like(x)), axis=-1, dtype=x.dtype)
            head, _, tail = term.replace(letter, "", 1).rpartition(letter)
            term = head + tail + letter
    return x, term


def _arranged(backend: Backend, x: Array, term: str, wanted: str) -> Array:
    """Sum over the axes that are not wanted, and put the others in order."""
    if summed := tuple([axis for axis, letter in enumerate(term) if letter not in wanted]):
        x = backend.xp.sum(x, axis=summed, dtype=x.dtype)
        term = "".join([letter for letter in term if letter in wanted])
    return x if term == wanted else backend.xp.permute_dims(x, tuple(map(term.index, wanted)))


def _contract(
    backend: Backend, x: Array, first: str, y: Array, second: str, needed: str
) -> tuple[Array, str]:
    """Multiply two arrays as one stack of matrices, keeping the axes that are needed later."""
    sizes = dict(zip(first + second, [*x.shape, *y.shape]))
    batch = "".join([a for a in first if a in second and a in needed])
    inner = "".join([a for a in first if a in second and a not in needed])
    rows = "".join([a for a in first if a not in second and a in needed])
    columns = "".join([a for a in second if a not in first and a in needed])

    def merged(*groups: str) -> list[Any]:
        parts = [[sizes[letter] for letter in group] for group in groups]
        return [None if any(n is None for n in part) else math.prod(part) for part in parts]

    x = reshaped(
        backend, _arranged(backend, x, first, batch + rows + inner), merged(*batch, rows, inner)
    )
    y = reshaped(
        backend,
        _arranged(backend, y, second, batch + inner + columns),
        merged(*batch, inner, columns),
    )
    term = batch + rows + columns
    return reshaped(backend, backend.xp.matmul(x, y), merged(*term)), term
