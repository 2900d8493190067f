"""Presents the bodies of loops as flat functions, and holds their results to one form."""

import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._errors import ConversionError, NestError, Path, format_path, located
from polyarray._tree import Static, engine, match, paths, refuse_untying
from polyarray.backend import (
    Array,
    Backend,
    DType,
    FlatFunction,
    cast,
    category,
    framework,
    get_backend,
    numeric_owner,
)
from polyarray.schema import format_array
from polyarray.state import Inventory, in_transform
from polyarray.transforms._effects import Change, call_pure, models_in, refuse_changes
from polyarray.transforms._flat import Frame, separate_leaves
from polyarray.transforms._reach import Reach, Walker
from polyarray.transforms._traces import once_for_all
from polyarray.transforms._transients import refuse_transients

_NUMBERS = {bool: np.bool_, int: np.int32, float: np.float32, complex: np.complex64}


class Body:
    """The functions of one loop, with what they reach from there, whose backend it `follows`."""

    def __init__(self, functions: tuple[Any, ...], tree: Any, follows: bool = True) -> None:
        leaves, node = engine().flatten(tree, None)
        if "carry" in tree:
            refuse_untying(tree, leaves, node)
        self._given = node, leaves
        self._functions = functions
        found = Inventory(tree).backend()
        if not framework(found):  # Host arrays and numbers follow what is around them.
            found = in_transform.get() or (follows and self._reach.backend(*self._given)) or found
        self.backend: Backend = found or get_backend()
        refuse_transients(tree, lambda: self._reach.table(*self._given), "in a loop or a branch")

    @functools.cached_property
    def _reach(self) -> Reach:
        return Reach(Walker(self._functions))

    def guard(self, fn: FlatFunction) -> FlatFunction:
        return once_for_all(fn, lambda: self._reach.table(*self._given), self.backend)


def _number_dtype(leaf: Any) -> DType | None:
    if not isinstance(leaf, (int, float, complex)) or isinstance(leaf, (enum.Enum, np.generic)):
        return None
    return np.dtype(next(dtype for cls, dtype in _NUMBERS.items() if isinstance(leaf, cls)))


def call(
    fn: Callable[..., Any], arguments: tuple[Any, ...], backend: Backend, own: Any = ()
) -> Any:
    """The statistics of the models in `own` may change, since the next step is handed those."""
    changes: list[Change] = []
    result = call_pure(fn, {"args": arguments, "kwargs": {}}, backend, changes)
    refuse_changes([x for x in changes if x.model >= len(models_in(own))])
    return result


class Form:
    """The structure, static values, shapes and dtypes of a nest, which others must have too."""

    def __init__(self, tree: Any, backend: Backend, root: str, name: str) -> None:
        self._backend, self._root, self._name = backend, root, name
        leaves, self._node = engine().flatten({root: tree}, None)
        self.frame, self.arrays = self._separate(leaves, {})
        self._kinds = list(map(self._kind, self.arrays))
        self._dtypes = {place: kind[0] for place, kind in zip(self.frame.places, self._kinds)}

    def fill(self, arrays: list[Array]) -> Any:
        return self.frame.fill(arrays)[self._root]

    def lend(self, arrays: list[Array]) -> Any:
        return self.frame.lend(arrays, self._backend)[self._root]

    def take(self, tree: Any, name: str) -> list[Array]:
        """Give the arrays of a nest of this form."""
        leaves = match(self._node, {self._root: tree}, self._name, name)
        frame, arrays = self._separate(leaves, self._dtypes)
        if frame.key() != self.frame.key():
            self._refuse_statics(frame, leaves, name)
        for index, (array, own) in enumerate(zip(arrays, self._kinds)):
            found = self._kind(array)
            if found[0] != own[0] or not same_shape(found[1], own[1]):
                fix = "; cast one with xp.astype" * (found[0] != own[0])
                has, wanted = format_array(*found, {}), format_array(*own, {})
                raise NestError(
                    f"at {format_path(self._path(frame.places[index]))}: {name} has {has}, "
                    f"but {self._name} has {wanted}{fix}"
                )
        return arrays

    def _kind(self, array: Array) -> tuple[Any, Any]:
        return self._backend.numpy_dtype(array.dtype) or array.dtype, self._backend.shape(array)

    def _path(self, place: int) -> Path:
        return paths(self._node)[place]

    def _separate(self, leaves: list[Any], dtypes: dict[int, Any]) -> tuple[Frame, list[Array]]:
        """A Python number takes the dtype that its place has, if that is of its kind or wider."""
        for place, leaf in enumerate(leaves):
            if (dtype := _number_dtype(leaf)) is not None:
                wanted = dtypes.get(place, dtype)
                kinds = [category(dtype), "float" if category(dtype) == "int" else None]
                try:
                    leaves[place] = cast(
                        leaf, wanted if category(wanted) in kinds else dtype, self._backend
                    )
                except ConversionError as error:
                    raise located(error, self._path(place)) from None
        return separate_leaves(leaves, self._node, self._backend)

    def _refuse_statics(self, frame: Frame, leaves: list[Any], name: str) -> None:
        def word(of: Frame, place: int) -> str:
            return "an array" if place in of.places else repr(of.statics[place])

        for place, (own, leaf) in enumerate(zip(self.frame.statics, frame.statics)):
            is_array = numeric_owner(leaves[place]) is not None
            if is_array != (place in self.frame.places) or Static(own) != Static(leaf):
                raise NestError(
                    f"at {format_path(self._path(place))}: {name} has {word(frame, place)}, "
                    f"but {self._name} has {word(self.frame, place)}"
                )


def same_shape(first: Any, second: Any) -> bool:
    """Compare without asking a symbolic size for its value. An unknown one may be anything."""
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        a is None or b is None or str(a) == str(b) for a, b in zip(first, second)
    )


class Agreement:
    """Holds each result to the form of the first."""

    form: Form | None = None

    def __init__(self, backend: Backend, root: str) -> None:
        self._backend, self._root = backend, root

    def take(self, tree: Any, name: str) -> list[Array]:
        if self.form is not None:
            return self.form.take(tree, name)
        self.form = Form(tree, self._backend, self._root, name)
        return self.form.arrays

    def fill(self, arrays: list[Array]) -> Any:
        assert self.form is not None
        return self.form.fill(arrays)
