"""Reads and writes all the Variables of a nest."""

from collections.abc import Callable, Iterable
from typing import Any

from polyarray._errors import (
    ConversionError,
    NestError,
    Problem,
    format_path,
    format_problems,
    located,
)
from polyarray.backend import Array, owner
from polyarray.state._inventory import Inventory
from polyarray.state._variable import Borrowed, Variable, write


def partition(tree: Any) -> tuple[list[Array], Callable[[Iterable[Array]], Any]]:
    """Give the `.value`s of the trainable Variables, and a function from such a list to a new tree.

    >>> arrays, rebuild = pa.partition({"w": pa.variable([1.0]), "steps": pa.variable(0)})
    >>> rebuild([array * 2 for array in arrays])["w"].value
    array([2.], dtype=float32)
    """
    inventory = Inventory(tree)
    slots = inventory.slots()
    chosen = [slot for slot in slots if slot.variable.trainable]

    def rebuild(arrays: Iterable[Array]) -> Any:
        given, filled = list(arrays), list(inventory.leaves)
        if len(given) != len(chosen):
            raise NestError(f"expected {len(chosen)} arrays, found {len(given)}")
        for variable, index, model in slots:
            if model is None:
                filled[index] = variable.value  # A frozen one may have been assigned since.
        for (variable, index, model), array in zip(chosen, given):
            if model is None:
                filled[index] = array
            elif array is not variable.value:
                raise NestError(
                    f"at {format_path(model.path)}: a framework's own model can't be rebuilt "
                    "around other arrays; update its variables in place"
                )
        return inventory.rebuild(filled)

    return [slot.variable.value for slot in chosen], rebuild


def assign(target: Any, values: Any) -> None:
    """Write a like-shaped nest or Module into the Variables of `target`, all or nothing.

    The two are matched by path, so static values and container types may differ.

    >>> target = {"w": pa.variable([0.0, 0.0])}
    >>> pa.assign(target, {"w": np.array([1.0, 2.0])})
    >>> target["w"].value
    array([1., 2.], dtype=float32)
    """
    slots, given = Inventory(target).by_path(), Inventory(values).by_path()
    wanted = {path: slot for path, slot in slots.items() if isinstance(slot, Variable)}
    problems = [Problem(path, "missing") for path in wanted if path not in given]
    problems += [
        Problem(path, "the target has no such place")
        for path, value in given.items()
        if path not in slots and (isinstance(value, Variable) or owner(type(value)))
    ]
    if problems:
        raise NestError(format_problems("the values", problems))
    if not wanted and slots:
        raise NestError("the target has no Variables to write to")
    prepared: dict[int, tuple[Variable, Array, Any]] = {}
    for path, variable in wanted.items():
        value = given[path].value if isinstance(given[path], Variable) else given[path]
        key = id(variable.value if isinstance(variable, Borrowed) else variable)
        if key in prepared and prepared[key][2] is not value:
            raise NestError(
                f"at {format_path(path)}: this Variable is tied to an earlier one, "
                "but was given another value"
            )
        try:
            prepared[key] = prepared.get(key) or (variable, variable._prepare(value), value)
        except ConversionError as error:
            raise located(error, path) from error.__cause__
    write([entry[0] for entry in prepared.values()], [entry[1] for entry in prepared.values()])
