"""Makes a framework's own model a node, whose leaves are its variables.

Rebuilt outside a transform, it is a real model with variables of its own. Inside one it is *lent*:
it holds the transform's arrays as they are, so that gradients reach them.
"""

import functools
import gc
import math
import weakref
from typing import Any, NamedTuple

from polyarray._errors import NestError
from polyarray._tree import (
    HELD_OUTSIDE,
    Blueprint,
    Opened,
    Sealed,
    Table,
    framework_of_model,
    register_models,
)
from polyarray.backend import (
    Array,
    Backend,
    Cell,
    ModelState,
    impure,
    is_inexact,
    is_traced,
    load_backend,
    native_variable,
    owner,
    remember,
)
from polyarray.state._links import Linked
from polyarray.state._variable import Variable, in_transform

_MOST_UNCOLLECTED = 2**25
"""How many elements the models that only the garbage collector can free may have between them."""

_lent: dict[int, tuple[bool, bool]] = {}
"""For each array or wrapper in a lent model: whether it stands for a variable, and trains."""
_untied: dict[int, None] = {}
"""The lent weights that the caller also holds outside their model, where another array was lent."""
_UNTIED = "untied"
"""The name of the Variable that stands for such a weight."""
_plans: dict[int, "Plan"] = {}
"""What each model was when it was last seen."""
_uncollected = [0]


class Entry(NamedTuple):
    """One array of a model."""

    place: int
    """Its index in the blueprint."""
    wrapper: int | None
    """That of the object which the framework has around it, if any."""
    names: tuple[str, ...]
    is_listed: bool
    """Whether the framework counts it as state. Any other is a tensor in an attribute."""
    is_variable: bool
    trainable: bool


class Held(Linked):
    """Stands for one array of a model."""

    __slots__ = ("_array", "made", "place")
    place: tuple["Plan", list[Any], Entry]
    """Its model's plan and objects. One that a nest is rebuilding has `_array` instead."""
    made: tuple[Array, Any]
    """In a nest that is being rebuilt: its array and wrapper, once the first model has them."""

    @property
    def _value(self) -> Any:
        return self.place[1][self.place[2].place] if self.place else self._array

    @_value.setter
    def _value(self, array: Any) -> None:
        if place := getattr(self, "place", None):
            place[0].write(*place[1:], array)
        else:
            self.place, self._array = (), array  # type: ignore[assignment]

    @property
    def cell(self) -> Cell:  # type: ignore[override]
        holder = self.place[0].holder(*self.place[1:]) if self.place else None
        write = functools.partial(setattr, self, "_value")
        return Cell(self if holder is None else holder, lambda: self._value, write)

    @property
    def constraint(self) -> Any:
        """The function that its new values go through after an optimizer's step, if any."""
        if not self.place or (index := self.place[2].wrapper) is None:
            return None
        return self.place[0].blueprint.records[index].extra.constraint(self.place[1][index])


_standing: weakref.WeakValueDictionary[int, Held] = weakref.WeakValueDictionary()
"""Each that is in use, by the `id` of its cell's holder. So what two models share is a tie."""


class Branch(dict[Any, Any]):
    """Some of a model's leaves, by the steps of their names."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Shell(Branch):
    """Takes a model's place around leaves that it can't hold, such as the bools of a mask."""

    opened: tuple["Plan", dict[Any, Any]]


class _Shared:
    """What a model's copies share. The table of state walks all of a library's callable object."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values

    def __call__(self) -> list[Any]:
        return self.values


class Plan:
    """A model without its arrays: all that a traced function can tell of it."""

    def __init__(self, model: Any, backend: Backend) -> None:
        self.cls, self.backend = type(model), backend
        self.blueprint = blueprint = Blueprint(model, backend)
        objects, state = blueprint.objects(model), backend.models.state_of(model, False)
        if objects is None or not isinstance(state, ModelState):
            raise Sealed
        listed: dict[int, list[str]] = {}
        for name, x in state.variables.items():
            listed.setdefault(id(x.holder if isinstance(x, Cell) else x), []).append(name)
        self.entries = [self._entry(objects, x, listed, state) for x in blueprint.arrays]
        if not {name for x in self.entries for name in x.names}.issuperset(state.variables):
            raise Sealed
        self._flags = self._flags_of(objects)
        self._key = blueprint.key, tuple(self.entries)
        self._hash = hash(self._key)
        self._steps = [
            [steps_of(name) if x.is_listed else [name] for name in x.names] for x in self.entries
        ]
        records = blueprint.records
        self.layers = tuple([records[i].cls.__name__ for i in blueprint.parts if self._is_layer(i)])
        """What two models must have in common, beside their paths, to be mapped together."""
        self._has_cycles = blueprint.has_cycles()
        self.classes = list(dict.fromkeys([records[index].cls for index in blueprint.parts]))
        self.shared = _Shared(blueprint.shared())
        if any(x.trainable for x in Table(*self.shared(), reach="held").variables):
            raise Sealed  # A Module in an attribute would stay as it is in a gradient.

    def _is_layer(self, index: int) -> bool:
        return bool(self.blueprint.records[index].extra.is_model)

    def _entry(self, objects: list[Any], index: int, listed: Any, state: ModelState) -> Entry:
        blueprint, array = self.blueprint, objects[index]
        holders = [x for x, _ in blueprint.places[index] if x in blueprint.parts]
        wrapper = next((x for x in holders if not self._is_layer(x)), None)
        names = listed.get(id(array)) or listed.get(id(objects[wrapper or index]), [])
        is_native = isinstance(array, self.backend.variable_types)
        if is_native and wrapper is None and not self.backend.mutable:
            raise Sealed  # Its code would assign to the tensor that a transform lends it.
        trains = bool(names) and names[0] in state.trainable
        is_variable, trains = _lent.get(id(array), (is_native, trains))
        is_variable |= wrapper is not None and bool(self.backend.variable_types)
        own = tuple(names or [blueprint.path(index)])
        return Entry(index, wrapper, own, bool(names), is_variable, trains)

    def _flags_of(self, objects: list[Any]) -> list[Any]:
        """Read what torch keeps in a tensor, and so is in no attribute."""
        types: Any = self.backend.variable_types
        return [
            _lent.get(id(x)) or (isinstance(x, types), isinstance(x, types) and x.requires_grad)
            for x in ([objects[entry.place] for entry in self.entries] * self.backend.mutable)
        ]

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Plan) and self._key == other._key)

    def __hash__(self) -> int:
        return self._hash

    def objects(self, model: Any) -> list[Any] | None:
        found = self.blueprint.objects(model)
        return found if found and self._flags_of(found) == self._flags else None

    def holder(self, objects: list[Any], entry: Entry) -> Any:
        """Give the object that makes a variable the one that it is, if there is one."""
        index = entry.place if self.backend.mutable else entry.wrapper
        return None if index is None else objects[index]

    def variables(self, objects: list[Any]) -> list[Held]:
        found = []
        for entry in self.entries:
            holder = self.holder(objects, entry)
            if (held := _standing.get(id(holder))) is None:
                held = object.__new__(Held)
                if holder is not None:
                    _standing[id(holder)] = held
            name = _UNTIED if _untied and is_untied(objects[entry.place]) else None
            held.place, held._settings = (self, objects, entry), (name, entry.trainable)
            found.append(held)
        return found

    def branches(self, values: list[Any]) -> dict[Any, Any]:
        root: dict[Any, Any] = {}
        for ways, value in zip(self._steps, values):
            for *steps, last in ways:
                branch = root
                for step in steps:
                    branch = branch.setdefault(step, {})
                branch[last] = value
        return root

    def write(self, objects: list[Any], entry: Entry, array: Array) -> None:
        """Give a model's array new values, as the model's own code would."""
        backend, old = self.backend, objects[entry.place]
        is_lent = id(old) in _lent or (entry.wrapper and id(objects[entry.wrapper]) in _lent)
        is_in_place = entry.is_variable or (backend.mutable and entry.is_listed)
        if is_in_place and not is_lent and tuple(old.shape) == tuple(array.shape):
            backend.assign([old], [array])
        elif is_lent or not is_traced(array):
            array = (self._lend if is_lent else self._own)(entry, array)
            self.blueprint.put(objects, entry.place, array)
        else:
            raise impure(f"assigned to {self.cls.__name__}.{entry.names[0]}, which it closes over")

    def _lend(self, entry: Entry, array: Array) -> Array:
        backend = self.backend
        if not backend.variable_types:
            return array
        # The same array may go to another model, and the model may write to its statistics.
        is_weight = entry.trainable or (entry.is_variable and entry.wrapper is None)
        if backend.mutable and not is_weight:
            array = backend.xp.asarray(array, copy=True)
        else:
            array = backend.xp.reshape(array, tuple(array.shape))
        self.blueprint.records[0].extra.disguise(array, entry.is_variable, entry.trainable)
        remember(_lent, array, (entry.is_variable, entry.trainable))
        return array

    def _own(self, entry: Entry, array: Array) -> Array:
        backend = self.backend
        # A tensor that was lent may pass for an instance.
        if entry.is_variable and not issubclass(type(array), backend.variable_types):
            return native_variable(array, backend, None, entry.trainable)
        is_written = backend.mutable and not entry.is_variable
        return still(array, backend) if is_written else array

    def rebuild(self, branches: dict[Any, Any]) -> Any:
        backend = self.backend
        parts: list[Any] = [
            functools.reduce(dict.__getitem__, ways[0], branches) for ways in self._steps
        ]
        arrays = [x._value if isinstance(x, Variable) else x for x in parts]
        if not all(owner(type(x)) is backend for x in arrays):
            shell = Shell(_readable(branches))
            shell.opened = self, branches
            return shell
        is_lent = in_transform.get() is not None or any(map(is_traced, arrays))
        given = {}
        for entry, part, array in zip(self.entries, parts, arrays):
            made = getattr(part, "made", None)
            given[entry.place] = (
                made[0] if made else (self._lend if is_lent else self._own)(entry, array)
            )
            if made and made[1] is not None and entry.wrapper is not None:
                given[entry.wrapper] = made[1]
        objects = self.blueprint.build(given)
        for entry, part in zip(self.entries, parts):
            wrapper = None if entry.wrapper is None else objects[entry.wrapper]
            if isinstance(part, Held):
                part.made = objects[entry.place], wrapper
                if (name := part._settings[0]) in (HELD_OUTSIDE, _UNTIED) and is_lent:
                    remember(_untied, objects[entry.place], None)
                elif name == _UNTIED:
                    raise NestError(
                        f"{self.cls.__name__}.{entry.names[0]} is also held outside its model, and "
                        "in this result the two would be apart; hold it only in its model"
                    )
            if is_lent and wrapper is not None:
                remember(_lent, wrapper, (True, entry.trainable))
        if self._has_cycles and not is_lent:
            _collect_in_time(arrays)
        remember(_plans, objects[0], self)
        return objects[0]


def is_untied(array: Array) -> bool:
    return id(array) in _untied


def still(array: Array, backend: Backend) -> Array:
    """Give an array's values with no gradient, in memory of their own."""
    if is_inexact(backend.numpy_dtype(array.dtype)):
        return backend.stop_gradient([array], None)[0]
    return backend.xp.asarray(array, copy=backend.mutable or None)


def _readable(branches: dict[Any, Any]) -> dict[Any, Any]:
    return {
        key: Branch(_readable(x)) if type(x) is dict else x._value if isinstance(x, Variable) else x
        for key, x in branches.items()
    }


def _collect_in_time(arrays: list[Array]) -> None:
    """Python collects by the number of objects, and so would let hundreds of old models pile up."""
    _uncollected[0] += sum(math.prod(x.shape) for x in arrays)
    if _uncollected[0] > _MOST_UNCOLLECTED and gc.isenabled():
        _uncollected[0] = 0
        gc.collect()


def steps_of(name: str) -> list[Any]:
    return [int(step) if step.isdecimal() else step for step in name.split(".")]


def plan_of(model: Any) -> tuple[Plan, list[Any]] | None:
    """Give a model's plan and its objects, or `None` if it can't be rebuilt."""
    known = _plans.get(id(model))
    try:
        if known is not None and (objects := known.objects(model)):
            return known, objects
        plan = Plan(model, load_backend(str(framework_of_model(type(model)))))
    except Sealed:
        return None
    _plans[id(model)] = plan if known else remember(_plans, model, plan)
    return plan, plan.objects(model) or []


def _open(model: Any) -> Opened | None:
    if type(model) is Shell:
        return Opened(*model.opened, [])
    if (found := plan_of(model)) is None:
        return None
    plan, objects = found
    return Opened(plan, plan.branches(plan.variables(objects)), objects)


register_models(Shell, _open)
