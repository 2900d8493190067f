"""Carries what a model updates as it runs from a transform's copy back to the caller's model."""

import collections
import functools
import types
from typing import Any

from polyarray._errors import BackendError
from polyarray._tree import framework_of_model, is_library, package_of
from polyarray.backend import Array, impure
from polyarray.state._held import Plan, plan_of, still

LOSS = "loss of "
"""Begins the name of a term that a layer has added to the loss, as Keras's `add_loss` does."""


class Watch:
    """Finds what a function does to a lent model, which is a copy that its caller never sees."""

    def __init__(self, model: Any) -> None:
        self._model, (self._plan, self._objects, self._before) = model, _contents(model)

    def changes(self) -> dict[str, Array]:
        """Give the new statistics and losses by name. Any other change is refused, not lost."""
        if self._plan is None:
            return {}
        found, subject = {}, type(self._model).__name__
        plan, _, after = _contents(self._model)
        if plan is None:
            raise _changed(f"{subject} so that it can't be rebuilt, as a hook on a weight does")
        for name, (array, version, flag, trains) in after.items():
            if (old := self._before.get(name)) is None:
                raise impure(f"made {subject}.{name}; call the model once beforehand")
            if old[0] is not array or old[1] != version:
                if trains:
                    raise impure(f"assigned to {subject}.{name}")
                found[name] = array
            elif old[2] != flag:
                raise _changed(f"{subject}.{name}.requires_grad")
        first = self._plan.blueprint
        if plan != self._plan and (place := first.first_change(plan.blueprint, _is_setting)):
            raise _changed(f"{subject}.{place}")
        for index in first.parts:
            losses = first.records[index].extra.losses(self._objects[index])
            found |= {f"{LOSS}{index}.{count}": x for count, x in enumerate(losses)}
        return found


def _changed(place: str) -> BackendError:
    return BackendError(
        f"a transformed function must be pure, but this one changed {place}, and only on its own "
        "copy of the model; make the change outside the function, or undo it before returning"
    )


def _contents(model: Any) -> tuple[Plan | None, list[Any], dict[str, Any]]:
    """Give each array with the count of writes to it, its flag, and whether it trains."""
    if (found := plan_of(model)) is None:
        return None, [], {}
    (plan, objects), contents = found, {}
    count_writes = plan.blueprint.records[0].extra.count_writes
    for entry in plan.entries:
        array = objects[entry.place]
        flag = entry.is_variable and getattr(array, "requires_grad", None)
        contents[entry.names[0]] = array, count_writes(array), flag, entry.trainable
    return plan, objects, contents


@functools.lru_cache(1024)
def _is_setting(cls: type, name: str) -> bool:
    """Tell a layer's state from a library's own notes, such as whether it has been called."""
    if name[:1] != "_" or hasattr(cls, name[1:]) or name.endswith("hooks"):
        return True
    libraries = [base for base in cls.__mro__[:-1] if is_library(base.__module__)]
    if cls in libraries and package_of(cls.__module__) not in ("keras", framework_of_model(cls)):
        return False  # A library of models may keep notes from outside its classes.
    methods = [x for base in libraries for x in vars(base).values()]
    methods = [getattr(x, "__wrapped__", x) for x in methods if type(x) is types.FunctionType]
    return not any(name in x.__code__.co_names for x in methods if hasattr(x, "__code__"))


def write_back(model: Any, arrays: dict[str, Array]) -> None:
    """Give a model the statistics and losses that its lent copy came to have."""
    found = plan_of(model)
    assert found is not None
    plan, objects = found
    for entry in plan.entries:
        if (array := arrays.get(entry.names[0])) is not None:
            plan.write(objects, entry, still(array, plan.backend))
    losses = collections.defaultdict(list)
    for name in [name for name in arrays if name.startswith(LOSS)]:
        losses[int(name.removeprefix(LOSS).partition(".")[0])].append(arrays[name])
    for index, terms in losses.items():
        plan.blueprint.records[index].extra.losses(objects[index])[:] = terms
