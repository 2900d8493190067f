"""Reads and writes all the Variables of a nest."""

from collections.abc import Callable, Iterable
from typing import Any

from polyarray._errors import (
    ConversionError,
    NestError,
    Path,
    Problem,
    format_path,
    format_problems,
    located,
)
from polyarray._variables import Borrowed, Variable, hold, write
from polyarray.backend import Array
from polyarray.backend._registry import owner
from polyarray.nest._engine import engine
from polyarray.nest._kinds import TIE, VARIABLE
from polyarray.nest._models import Model, find_models
from polyarray.nest._structure import places


def all_variables(tree: Any) -> list[Variable]:
    """List the distinct Variables in leaf order, those of native models included."""
    leaves, node, variables, objects = engine().survey(tree)
    return [variable for _, variable in _merged(variables, find_models(leaves, node, objects))]


def _merged(variables: dict[Variable, int], models: list[Model]) -> Iterable[tuple[Any, Variable]]:
    """Pair each Variable with the index of its leaf, or with the model that it belongs to."""
    if not models:
        return zip(variables.values(), variables)
    seen = {id(variable.value) for variable in variables}
    ranked: list[Any] = [(index, 1, index, variable) for variable, index in variables.items()]
    for model in models:
        for name, native, trainable in model.variables:
            if id(native) not in seen:
                seen.add(id(native))
                ranked.append((model.position, 0, model, hold(native, name, trainable, Borrowed)))
    return [entry[2:] for entry in sorted(ranked, key=lambda entry: entry[:2])]


def partition(tree: Any) -> tuple[list[Array], Callable[[Iterable[Array]], Any]]:
    """Give the `.value`s of the trainable Variables, and a function from such a list to a new tree.

    >>> arrays, rebuild = pa.partition({"w": pa.variable([1.0]), "steps": pa.variable(0)})
    >>> rebuild([array * 2 for array in arrays])["w"].value
    array([2.], dtype=float32)
    """
    leaves, node, variables, objects = engine().survey(tree)
    merged = _merged(variables, find_models(leaves, node, objects))
    chosen = [(place, variable) for place, variable in merged if variable.trainable]

    def rebuild(arrays: Iterable[Array]) -> Any:
        given, filled = list(arrays), list(leaves)
        if len(given) != len(chosen):
            raise NestError(f"expected {len(chosen)} arrays, found {len(given)}")
        for variable, index in variables.items():
            filled[index] = variable.value  # A frozen one may have been assigned since.
        for (place, variable), array in zip(chosen, given):
            if isinstance(place, int):
                filled[place] = array
            elif array is not variable.value:
                raise NestError(
                    f"at {format_path(place.path)}: a framework's own model can't be rebuilt "
                    "around other arrays; update its variables in place"
                )
        return engine().unflatten(node, filled)

    return [variable.value for _, variable in chosen], rebuild


def assign(target: Any, values: Any) -> None:
    """Write a like-shaped nest or Module into the Variables of `target`, all or nothing.

    The two are matched by path, so static values and container types may differ.

    >>> target = {"w": pa.variable([0.0, 0.0])}
    >>> pa.assign(target, {"w": np.array([1.0, 2.0])})
    >>> target["w"].value
    array([1., 2.], dtype=float32)
    """
    slots, given = _by_path(target), _by_path(values)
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


def _by_path(tree: Any) -> dict[Path, Any]:
    """Map paths to Variables and other leaves. A tied Variable appears under each of its paths."""
    leaves, node, variables, objects = engine().survey(tree)
    holders = {index: variable for variable, index in variables.items()}
    found, index = {}, 0
    for path, place in places(node):
        if place is None or place[0] == VARIABLE:
            found[path] = holders.get(index, leaves[index])
            index += 1
        elif place[0] == TIE:
            found[path] = holders[place[3]]
    for model in find_models(leaves, node, objects):
        for name, native, trainable in model.variables:
            found[(*model.path, name)] = hold(native, name, trainable, Borrowed)
    return found
