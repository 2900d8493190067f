"""Joins a list of nests into one."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from polyarray._arguments import as_integer
from polyarray._errors import ConversionError, NestError, located
from polyarray._tree import Missing, Node, accelerator, align, engine, mismatch, paths
from polyarray.backend import (
    Backend,
    BackendLike,
    adopt,
    adopt_aligned,
    common_backend,
    framework,
    get_backend,
    host_backend,
    owner,
)
from polyarray.nest._filling import fullest, widest
from polyarray.nest._joiner import Joiner
from polyarray.nest._places import Parts
from polyarray.nest._sharing import opened


def stack(
    nests: Iterable[Any],
    axis: int = 0,
    *,
    skip_none: bool = False,
    fill: Any = None,
    backend: BackendLike = None,
) -> Any:
    """Stack like-shaped nests along a new axis, place by place.

    Args:
        nests: The items. Their leaves are arrays, Python numbers or `None`.
        axis: Where the new axis goes in each array.
        skip_none: Where only some items are `None`, leave those out of that one array.
        fill: Where only some items lack a key or are `None`, give those this value.
        backend: The backend of the result, if not that of the leaves.

    >>> nest.stack([{"reward": 1.0, "obs": np.zeros(2)}, {"reward": 0.5, "obs": np.ones(2)}])
    {'reward': array([1. , 0.5]), 'obs': array([[0., 0.],
           [1., 1.]])}
    >>> nest.stack([{}, {"score": 7}], fill=0)
    {'score': array([0, 7])}
    """
    if skip_none and fill is not None:
        raise NestError("skip_none leaves out the items that fill would fill in; pass only one")
    items = as_list(nests)
    axis = as_integer(axis, "axis")
    target = None if backend is None else get_backend(backend)
    first, node = opened(items[0])
    columns = None
    if axis == 0 and (fast := accelerator()) is not None:
        # Places that it could stack come back as arrays, and the others as lists.
        columns = fast.stack(node, items, 1 if target is None else target.alignment)
    if columns is None:
        node, columns = columns_of(node, items, skip_none, fill, "; pass fill= to fill in the gaps")
    parts = _joiners(node, columns, axis, True)
    if target is None:
        return _join(node, parts, backend_for(node, parts, first, items), adopt, skip_none, fill)
    return _join(node, parts, target, adopt_aligned, skip_none, fill)


def nest_stack(nests: Iterable[Any], axis: int = 0) -> Any:
    """Do `stack` with `skip_none=True`.

    >>> nest.nest_stack([{"h": None}, {"h": np.int8(3)}])
    {'h': array([3], dtype=int8)}
    """
    return stack(nests, axis, skip_none=True)


def concatenate(nests: Iterable[Any], axis: int = 0) -> Any:
    """Join like-shaped nests along an axis that their arrays already have.

    >>> nest.concatenate([{"x": np.array([1, 2])}, {"x": np.array([3])}])
    {'x': array([1, 2, 3])}
    """
    items = as_list(nests)
    first, node = opened(items[0])
    node, columns = columns_of(node, items)
    parts = _joiners(node, columns, as_integer(axis, "axis"), False)
    return _join(node, parts, backend_for(node, parts, first, items), adopt)


def apply_over_list(nests: Iterable[Any], fn: Callable[[list[Any]], Any]) -> Any:
    """Call `fn` with the list of leaves at each place, leaving out those that are `None`.

    A place that is `None` in every item stays `None`.

    >>> nest.apply_over_list([{"x": 1}, {"x": None}, {"x": 2}], sum)
    {'x': 3}
    """
    items = as_list(nests)
    node, columns = columns_of(opened(items[0])[1], items, True)
    present = [[leaf for leaf in column if leaf is not None] for column in columns]
    return engine().unflatten(node, [fn(leaves) if leaves else None for leaves in present])


def as_list(nests: Iterable[Any]) -> list[Any]:
    """Give a list of its own, which no other thread or callback can shorten."""
    if type(nests) is not list and (
        isinstance(nests, (Mapping, str)) or not isinstance(nests, Iterable)
    ):
        raise NestError(f"expected a list of nests, found {type(nests).__name__}")
    items = list(nests)
    if not items:
        raise NestError("expected at least one nest, found none")
    return items


def columns_of(
    node: Node, items: list[Any], none_fills: bool = False, fill: Any = None, fix: str = ""
) -> tuple[Node, list[Any]]:
    """Give the items' structure, and the list of their leaves at each place.

    Args:
        node: The first item's structure.
        items: The nests.
        none_fills: Whether `None` may stand for a subtree.
        fill: If there is one, an item may also lack keys, and counts as `None` there.
        fix: What to say where a `fill` would have helped.
    """
    columns = engine().gather(node, items)
    if columns is not None:
        return node, columns
    fills = fill is not None
    flat = [engine().flatten(item, None) for item in items]  # Refuses a cycle.
    if none_fills or fills:
        none_fills, node = True, engine().flatten((widest if fills else fullest)(items), None)[1]
    rows = []
    for index, (leaves, other) in enumerate(flat):
        row, differences = align(node, other, leaves, none_fills)
        for difference in differences:
            if not (fills and difference.reason == "keys" and not difference.has):
                first = "an earlier item" if none_fills and index > 1 else f"item {int(index == 0)}"
                error = mismatch(difference, first, f"item {index}")
                is_none = any(
                    Parts(x).at(difference.path) is None for x in (items[0], items[index])
                )
                would_help = not fills and (difference.reason == "keys" or is_none)
                raise NestError(f"{error}{fix * would_help}")
        rows.append([None if leaf is Missing else leaf for leaf in row] if differences else row)
    return node, [list(column) for column in zip(*rows)]


def _joiners(node: Node, columns: list[Any], axis: int, stacking: bool) -> list[Any]:
    """Give a Joiner for each place that the accelerator hasn't already stacked."""
    return [
        Joiner(column, node, place, axis, stacking) if type(column) is list else column
        for place, column in enumerate(columns)
    ]


def backend_for(node: Node, parts: list[Any], first: list[Any], items: list[Any]) -> Backend:
    examples, places = [], []
    for part in parts:
        if type(part) is Joiner:
            for item in part.examples():
                examples.append(part.column[item])
                places.append((item, part.place))
    found = common_backend(examples, lambda i: (places[i][0], *paths(node)[places[i][1]]))
    if found is not None:
        return found
    # Places that are already stacked held host arrays, or Python numbers.
    default = None if any(owner(type(leaf)) for leaf in first) else framework(get_backend())
    if default is None:
        return host_backend()
    return (
        host_backend() if any(map(owner, map(type, engine().flatten(items, None)[0]))) else default
    )


def _join(
    node: Node,
    parts: list[Any],
    target: Backend,
    hand_over: Callable[..., Any],
    skip_none: bool = False,
    fill: Any = None,
) -> Any:
    results: list[Any] = []
    try:
        for part in parts:
            if type(part) is Joiner:
                results.append(part.join(target, skip_none, fill))
            else:
                results.append(hand_over(part, target) if framework(target) else part)
    except ConversionError as error:
        raise located(error, paths(node)[len(results)]) from error.__cause__
    return engine().unflatten(node, results)
