"""Lists the state of a tree: its arrays, its Variables, their ties, and native models."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from polyarray._errors import BackendError, Path, format_path
from polyarray._tree import (
    Constant,
    Leaf,
    Tie,
    engine,
    has_hidden,
    hidden_in,
    is_model,
    layer_repeats,
    open_model,
    part_of,
    paths,
    places,
    refuse_shared_layers,
    refuse_trainable,
    unwrapped,
)
from polyarray.backend import (
    Backend,
    ModelState,
    active_backends,
    common_backend,
    get_backend,
)
from polyarray.state._held import is_untied
from polyarray.state._links import Link, borrow, find_links, identity
from polyarray.state._variable import Variable, is_native


class Model(NamedTuple):
    """A framework's own model, which is opaque to a nest."""

    path: Path
    position: int
    """The number of leaves that come before it."""
    value: Any
    backend: Backend
    variables: list[Variable]
    """One that stands for each of its variables and buffers, under the name that it has there."""
    after: Sequence[Callable[[], object]]
    """What to call once they have been written."""


class Slot(NamedTuple):
    """Where one distinct Variable is."""

    variable: Variable
    leaf: int
    """The index of its leaf, or the position of its model."""
    model: Model | None = None


class Inventory:
    """A tree, taken apart once. Whatever reads or writes a tree's state asks this."""

    def __init__(self, tree: Any) -> None:
        self.leaves, self.node, self._variables, self.objects = engine().flatten_with_state(tree)
        self.models = _find_models(self, self.objects) if self.objects else []
        self.tree = tree

    def paths(self) -> list[Path]:
        """Give the path of each leaf."""
        return paths(self.node)

    def holders(self) -> dict[int, Variable]:
        """Map the index of a leaf to the Variable that holds it."""
        return {index: variable for variable, index in self._variables.items()}

    def links(self) -> list[Link]:
        """List the variables of the models that are trees, as Equinox's are, inside Modules."""
        return find_links(self.tree, self.leaves, self.node, self._variables.values())

    def slots(self) -> list[Slot]:
        """List the distinct Variables in leaf order, those of native models included."""
        own = [Slot(variable, index) for variable, index in self._variables.items()]
        held = [Slot(x, model.position, model) for model in self.models for x in model.variables]
        held += [Slot(link.variable, link.leaf) for link in self.links()]
        seen, distinct = {id(self.leaves[slot.leaf]) for slot in own}, []
        for slot in held:
            if (key := identity(slot.variable)) not in seen:
                seen.add(key)
                distinct.append(slot)
        return sorted(distinct + own, key=lambda slot: slot.leaf)

    def is_all_variables(self) -> bool:
        """Tell whether each leaf is in a Variable, and there is no other state."""
        return not self.models and len(self.leaves) == len(self._variables)

    def variables(self) -> list[Variable]:
        if self.is_all_variables():
            return list(self._variables)
        return [slot.variable for slot in self.slots()]

    def by_path(self) -> dict[Path, Any]:
        """Map paths to Variables and other leaves. A tied Variable is under each of its paths."""
        holders = self.holders() | {link.leaf: link.variable for link in self.links()}
        found, count = {}, 0
        for path, place in places(self.node):
            part = part_of(place)
            if isinstance(part, Leaf):
                found[path] = holders.get(count, self.leaves[count])
                count += 1
            elif isinstance(part, Tie):
                found[path] = holders[part.leaf]
        return {**found, **self.in_models()}

    def in_objects(self) -> dict[Path, Variable]:
        """Map paths to the Variables in plain objects, but for any object that owns the tree."""
        return hidden_in(self.tree, self.plain_objects())

    def plain_objects(self) -> list[tuple[Path, Any]]:
        ids = set(map(id, self.objects)).difference([id(x.value) for x in self.models])
        return [(path, x) for path, _, x in (_values(self) if ids else ()) if id(x) in ids]

    def may_be_refused(self) -> bool:
        """Tell whether `refuse_out_of_reach` has anything to look at in trees like this one."""
        is_odd = layer_repeats(self.leaves) or self.out_of_reach()
        return bool(is_odd or has_hidden(self.tree, self.plain_objects()))

    def in_models(self) -> dict[Path, Variable]:
        """Map the path of each native model's variables to what stands for them."""
        return {(*model.path, x.name): x for model in self.models for x in model.variables}

    def backend(self) -> Backend | None:
        """Give the backend that the arrays and the native models share, if there are any."""
        held = [model for model in self.models if model.variables]
        arrays = [*self.leaves, *[model.variables[0].value for model in held]]
        return common_backend(arrays, lambda i: [*self.paths(), *[x.path for x in held]][i])

    def natives_beside_models(self) -> set[int]:
        """Give the `id` of each framework's variable among the leaves, if there is a model too."""
        return set(map(id, filter(is_native, unwrapped(self.leaves)))) if self.models else set()

    def out_of_reach(self) -> list[tuple[Model, str]]:
        """List the models whose variables a gradient would miss, each with the reason and a fix."""
        found, leaves = [], self.natives_beside_models()
        for model in self.models:
            shared = [x for x in model.variables if id(x.value) in leaves or is_untied(x.value)]
            if not (is_model(model.value) and open_model(model.value)):
                found.append((model, _SEALED))
            elif shared:
                found.append((model, f"its {shared[0].name} is also held outside it; hold it once"))
        return found

    def path_to(self, value: Any) -> Path:
        """Give the first path of one of `objects`: the leaves and statics of custom classes."""
        return next(path for path, _, found in _values(self) if found is value)

    def rebuild(self, leaves: list[Any]) -> Any:
        return engine().unflatten(self.node, leaves)


_SEALED = (
    "it can't be rebuilt around other arrays; hold a plain torch or Keras model, freeze it, or use "
    "the framework's own autodiff"
)


def refuse_out_of_reach(tree: Any, where: Callable[[Path], object] = lambda path: True) -> None:
    inventory = Inventory(tree)
    refuse_trainable(tree, [(path, x) for path, x in inventory.plain_objects() if where(path)])
    refuse_shared_layers(tree, inventory.leaves, inventory.node, lambda path, _: where(path))
    for model, reason in inventory.out_of_reach():
        if where(model.path) and any(x.trainable for x in model.variables):
            raise BackendError(
                f"at {format_path(model.path)}: gradients can't reach the variables of this "
                f"{type(model.value).__name__}, since {reason}"
            )


def as_model(value: Any) -> Model | None:
    """Describe a value that some backend takes for a model."""
    for _, backend in active_backends():
        if isinstance(state := backend.models.state_of(value, False), ModelState):
            variables = [borrow(x, k, k in state.trainable) for k, x in state.variables.items()]
            return Model((), 0, value, backend, variables, state.after)
    return None


def _find_models(inventory: Inventory, objects: list[Any]) -> list[Model]:
    claimed = {key: as_model(x) for key, x in {id(x): x for x in objects}.items()}
    return [
        model._replace(path=path, position=count)
        for path, count, value in (_values(inventory) if any(claimed.values()) else ())
        if (model := claimed.get(id(value)))
    ]


def _values(inventory: Inventory) -> Iterator[tuple[Path, int, Any]]:
    """Give each leaf and static value, with its path and the number of leaves before it."""
    count = 0
    for path, place in places(inventory.node):
        part = part_of(place)
        if isinstance(part, (Leaf, Constant)):
            yield path, count, inventory.leaves[count] if isinstance(part, Leaf) else part.value
        count += isinstance(part, Leaf)


def backend_of(tree: Any) -> Backend:
    """Give the backend of the arrays in a nest, or the default if it has none.

    NumPy defers to another framework. Two other frameworks are a `BackendError`.

    >>> pa.backend_of({"obs": np.zeros(3), "reward": 1.0}).name
    'numpy'
    """
    return Inventory(tree).backend() or get_backend()
