"""Turns the arguments of a call into a backend, a frame and a list of arrays."""

import functools
import operator
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from polyarray._errors import Path
from polyarray._tree import Node, Static, Table, engine, marked, paths, refuse_shared_layers, roles
from polyarray.backend import (
    Array,
    Backend,
    DType,
    cast,
    framework,
    get_backend,
    host_backend,
    move,
    numeric_owner,
    owner,
    stager,
)
from polyarray.state import Inventory
from polyarray.transforms._cache import Cache, Token
from polyarray.transforms._closure import form_of
from polyarray.transforms._flat import (
    Conversions,
    Frame,
    array_places,
    converted,
    frame_of,
    gather_on_device,
)
from polyarray.transforms._reach import Reach, Walker
from polyarray.transforms._transients import add_transients, have_transients, modules_in

_EXACT = {type(None), bool, int, str, bytes}
"""Two values of one of these types can't be told apart if they are equal."""


class Layout:
    """All that follows from the structure of a call and the types, dtypes and shapes in it."""

    def __init__(self, tree: Any, walker: Walker, cache: Cache, node: Node | None = None) -> None:
        # A cycle would keep the function, and all that it closes over, until a collection.
        inventory, self._cache = Inventory(tree), weakref.ref(cache)
        leaves, own = engine().flatten(tree, None)
        self._node = node or own
        self._found = found = inventory.backend()
        refuse_shared_layers(tree, leaves, own, lambda _, role: role != "free")
        self.twins: dict[Node, Layout] | None = {} if inventory.natives_beside_models() else None
        """By `marked` node, those for calls in which a model's weight is also a leaf beside it."""
        self.is_open = not framework(found)
        """Whether the arguments leave the choice of a framework to what the function reaches."""
        self.reach, self.has_modules = Reach(walker), bool(modules_in(tree)[0])
        self.backend = backend = self.choose(self._node, leaves)
        self.has_unreached = inventory.may_be_refused()
        floats = _object_floats(leaves, self._node) if framework(backend) else set()
        self.places = tuple(sorted({*array_places(leaves), *floats}))
        self.static_places = sorted(set(range(len(leaves))) - set(self.places))
        self._moved = [
            index
            for index, place in enumerate(self.places)
            if place in floats or owner(type(leaves[place])) is not backend
        ]
        self._floats, self._width = floats, _float_width(leaves if floats else [])
        self._moving = self.conversions(leaves, lambda _: functools.partial(move, target=backend))
        arrays = [leaves[place] for place in self.places if place not in floats]
        self.is_sized = all(map(_is_sized, arrays))
        """Whether every size is known. If not, an outer trace is running."""
        self.is_traceable = self.is_sized and backend._offers("jit")
        self._route: tuple[Hashable, Conversions | None, Token | None] | None = None
        statics = self.static_places
        if _EXACT.issuperset([type(leaves[place]) for place in statics]):
            self._statics: Any = statics and operator.itemgetter(*statics)
        else:
            self._statics = lambda leaves: Static([leaves[place] for place in statics])

    def choose(self, node: Node, leaves: list[Any]) -> Backend:
        reached = self.reach.backend(node, leaves) if self.is_open else None
        return reached or self._found or get_backend()

    def staged(self, leaves: list[Any]) -> tuple[Hashable, list[Array]]:
        """Give a key for the calls that a trace can't tell apart, and the arrays for that trace."""
        route, statics, modes = self._route, self._statics, self.backend.modes()
        if route is None or route[0] != modes:
            stage = functools.partial(stager, target=self.backend)
            # It may move host arrays sooner than we can.
            staging = self.conversions(leaves, stage) if self.backend.jit_takes_host else None
            route = modes, staging, None
        if route[1] is None:
            arrays = self.arrays(leaves)
        else:
            arrays = [leaves[place] for place in self.places] if statics else leaves.copy()
            converted(arrays, route[1], self.path)
        if route[2] is None:
            types = tuple([type(leaves[place]) for place in self.static_places])
            alike: Any = self.backend, modes, self._node, self.places, types, *map(form_of, arrays)
            cache: Any = self._cache()
            route = self._route = modes, route[1], cache.token(alike)
        return (route[2], statics(leaves)) if statics else route[2], arrays

    def staging(self, leaves: list[Any]) -> tuple[Hashable, Conversions] | None:
        """Give the modes and conversions of `staged`, if they and the leaves decide the trace."""
        route = self._route
        if route is None or (route[1] is None and self._moved) or self.reach.varies:
            return None
        if self.twins is not None:
            return None
        if route[0] != self.backend.modes():  # Another thread has made a call since.
            return None
        if self.is_open and self.reach.backend(self._node, leaves) is None:
            return None  # The default backend was chosen, which may change.
        statics = [leaves[place] for place in self.static_places]
        is_exact = all(type(x) in _EXACT or (type(x) is float and x != 0) for x in statics)
        return (route[0], route[1] or []) if is_exact else None

    def conversions(self, leaves: list[Any], way_for: Callable[[Any], Any]) -> Conversions:
        """List what to call on each array that moves, given the way to move a host array."""

        def lift(number: float) -> Array:
            array = cast(float(number), self._width, host_backend())
            return way_for(array)(array)

        return [
            (
                index,
                lift if (place := self.places[index]) in self._floats else way_for(leaves[place]),
            )
            for index in self._moved
        ]

    def arrays(self, leaves: list[Any]) -> list[Array]:
        arrays = [leaves[place] for place in self.places]
        if self._moved:
            gather_on_device(converted(arrays, self._moving, self.path), self._moved, self.backend)
        return arrays

    def path(self, index: int) -> Path:
        return paths(self._node)[self.places[index]]


def _is_sized(array: Array) -> bool:
    backend = owner(type(array))
    shape = None if backend is None else backend.shape(array)
    return shape is not None and all(type(size) is int for size in shape)


def _object_floats(leaves: list[Any], node: Node) -> set[int]:
    floats = {place for place, leaf in enumerate(leaves) if isinstance(leaf, float)}
    around = roles(node) if floats else []
    return {place for place in floats if around[place] == "object"}


def _float_width(leaves: list[Any]) -> DType:
    """Give the dtype of an Object's floats: as wide as the arrays that they will meet."""
    return np.dtype(np.float64 if float_sizes(leaves) == {8} else np.float32)


def float_sizes(leaves: list[Any]) -> set[int]:
    return {
        dtype.itemsize
        for leaf in leaves
        if not isinstance(leaf, np.generic) and (source := numeric_owner(leaf)) is not None
        if (dtype := source.numpy_dtype(leaf.dtype)) is not None and dtype.kind == "f"
    }


class Call(NamedTuple):
    """The arguments of one call."""

    layout: Layout
    tree: dict[str, Any]
    node: Node
    leaves: list[Any]
    arrays: list[Array]

    @property
    def backend(self) -> Backend:
        return self.layout.backend

    def frame(self) -> Frame:
        return frame_of(self.node, self.leaves, self.layout.places)

    def table(self) -> Table:
        return self.layout.reach.table(self.node, self.leaves)


class Binder:
    """Binds the calls of one function. A kind of call that it has seen costs one lookup."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._walker, self._layouts = Walker(fn), Cache()
        self._recent: tuple[Node | None, object] = None, None

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        tree = {"args": args, "kwargs": kwargs}
        layout, node, leaves = self.with_transients(tree, *self.find(tree))
        return Call(layout, tree, node, leaves, layout.arrays(leaves))

    def with_transients(
        self, tree: dict[str, Any], layout: Layout, node: Node, leaves: list[Any]
    ) -> tuple[Layout, Node, list[Any]]:
        """Add to a call the transient attributes that its function reads, and find it again."""
        if layout.has_modules and have_transients(modules := modules_in(tree)[0]):
            # One may hold code that reads another.
            while add_transients(tree, modules, layout.reach.table(node, leaves)):
                layout, node, leaves = self.find(tree)
        return layout, node, leaves

    def find(self, tree: dict[str, Any]) -> tuple[Layout, Node, list[Any]]:
        chosen, (recent, token) = engine(), self._recent
        leaves, node = chosen.flatten_like(tree, recent)
        described = chosen.describe(leaves)
        try:
            if node is not recent:
                self._recent = node, (token := self._layouts.token(node))
            layout = self._layouts.get((token, described))
        except TypeError:  # A symbolic size can't be hashed.
            return Layout(tree, self._walker, self._layouts), node, leaves
        if layout is None or (layout.is_open and layout.backend is not layout.choose(node, leaves)):
            layout = Layout(tree, self._walker, self._layouts)
            if layout.is_sized:
                self._layouts.keep((token, described), layout)
        if layout.twins is not None and (other := marked(leaves, node)) is not node:
            if other not in layout.twins:
                layout.twins[other] = Layout(tree, self._walker, self._layouts, other)
            return layout.twins[other], other, leaves
        return layout, node, leaves
