"""Says what each leaf of a structure is to training."""

from collections.abc import Collection, Hashable, Iterator
from typing import Literal

from polyarray._errors import Path
from polyarray._tree._folds import paths
from polyarray._tree._kinds import FOREIGN, MODULE, OBJECT, STATIC, VARIABLE
from polyarray._tree._nodes import FROZEN, Raw, keys_of, static_value
from polyarray.backend import load_backend

Role = Literal["free", "module", "object", "trainable", "frozen"]


def roles(node: Raw, around: Role = "free", in_objects: Role = "object") -> list[Role]:
    """Say of each leaf what sort of variable holds it, or else what sort of Module, if any.

    Inside a Module, a model that is a tree has variables too. An Object's leaves keep the role
    `in_objects` there, since all of them have a gradient. Outside one, what such a model doesn't
    train is like a Module's plain array.
    """
    if node is None:
        return [around]
    kind = node[0]
    still: Collection[Hashable] = ()
    unmoved: Role = "module" if around == "free" else "frozen"
    if kind == VARIABLE:
        return ["trainable" if node[3][1] else "frozen"]
    if kind in (MODULE, OBJECT):
        around = "module" if kind == MODULE else in_objects
    elif kind == FOREIGN:
        own = _role_of(node[1], node[3][2])
        if own == "frozen" and around == "free":
            return [unmoved] * len(paths(node))
        if own == "frozen" or (own == "trainable" and around not in ("object", "free")):
            around = own
        if own == "trainable":
            still = _frozen_keys(node)
    found: list[Role] = []
    for index, child in enumerate(node[4]):
        inner = roles(child, around, in_objects)
        found += [unmoved] * len(inner) if still and keys_of(node)[index] in still else inner
    if kind in (MODULE, OBJECT) and FROZEN in node[2]:
        marks = node[4][node[2].index(FROZEN)]
        frozen = static_value(marks) if marks and marks[0] == STATIC else ()
        return ["frozen" if path in frozen else role for path, role in zip(paths(node), found)]
    return found


def _role_of(cls: type, backend: str) -> Literal["trainable", "frozen", "tie", "layer"] | None:
    role = load_backend(backend).models.role_of(cls)
    return role if isinstance(role, str) else None


def _frozen_keys(node: Raw) -> Collection[Hashable]:
    role_of = load_backend(node[3][2]).models.role_of
    return [key for key in keys_of(node) if role_of(node[1], node[3][1].value, key) == "frozen"]


def model_ties(node: Raw, path: Path = ()) -> Iterator[Path]:
    """Give the places where a model that is a tree repeats one of its variables."""
    if node is None or node[0] >= VARIABLE:
        return
    if node[0] == FOREIGN and _role_of(node[1], node[3][2]) == "tie":
        yield path
    for key, child in zip(keys_of(node), node[4]):
        yield from model_ties(child, (*path, key))
