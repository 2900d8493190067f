"""Lists everything that is wrong with a value, with the likely cause where it is plain."""

import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from polyarray._errors import Path, Problem, format_path
from polyarray._tree import (
    Container,
    Difference,
    Leaf,
    Missing,
    Node,
    container_of,
    describe_both,
    part_of,
    with_article,
)
from polyarray.backend import DType, category
from polyarray.schema._check import Found, Rule, inspect, is_numpy_dtype, shape_fits
from polyarray.schema._dimensions import BATCH, TIMESTEPS, Dimension, closest, format_array

_MOST_HINTED_KEYS = 50  # Looking for misspellings takes time quadratic in the number of keys.


def structure_problems(
    differences: list[Difference], expected: dict[Path, Rule | None], allow_extra_fields: bool
) -> Iterator[Problem]:
    for path, reason, wanted, found, leaf, lacks, has in differences:
        if reason == "keys":
            candidates = has if len(lacks) + len(has) <= _MOST_HINTED_KEYS else ()
            for key in lacks:
                close = closest(key, candidates) if candidates else None
                hint = "" if close is None else f" (is {close!r} a misspelling of it?)"
                yield Problem((*path, key), f"missing{hint}")
            if not allow_extra_fields:
                yield from (Problem((*path, key), "not in the schema") for key in has)
        elif reason == "length":
            own, other = container_of(wanted), container_of(found)
            noun = f"{with_article(own.cls.__name__)} of length {len(own.children)}"
            yield Problem(path, f"expected {noun}, found {len(other.children)}")
        elif reason == "tie":
            yield Problem(path, "expected the same Variable as in an earlier place")
        else:
            yield Problem(path, _other_type(wanted, found, leaf, expected.get(path)))


def _other_type(wanted: Node, found: Node, leaf: Any, rule: Rule | None) -> str:
    own, other = part_of(wanted), part_of(found)
    want, has = describe_both(wanted, found, leaf)
    want = _format_rule(rule, {}) if own == Leaf() else want
    has = _format_leaf(leaf) if other == Leaf() and leaf is not Missing else has
    is_mapping = isinstance(own, Container) and own.order is not None
    is_steps = is_mapping and isinstance(other, Container) and other.cls is list
    hint = " (a list of steps? nest.stack makes one batch of it)" if is_steps else ""
    return f"expected {want}, found {has}{hint}"


def _format_rule(rule: Rule | None, sizes: dict[str, int]) -> str:
    return "None" if rule is None else format_array(*rule, sizes)


def _format_leaf(leaf: Any) -> str:
    if leaf is None:
        return "None"
    found = inspect(leaf)
    if found is None or found.is_number:
        return with_article(f"Python {type(leaf).__name__}" if found else type(leaf).__name__)
    return format_array(found.dtype, found.shape, {})


def leaf_problems(
    paths: list[Path],
    rules: Sequence[Rule | None],
    leaves: list[Any],
    given: dict[str, int],
    dtype_fits: Callable[[Found, Any], bool],
) -> list[Problem]:
    problems = []
    founds = [None if leaf is Missing else inspect(leaf) for leaf in leaves]
    sizes, sources = _settle_names(paths, rules, founds, given)
    for path, rule, leaf, found in zip(paths, rules, leaves, founds):
        if leaf is Missing or (rule is None and leaf is None):
            continue
        if rule is None or found is None:
            hint = ""
        else:
            right_dtype = dtype_fits(found, rule[0])
            if found.shape is None or shape_fits(found.shape, rule[1], dict(sizes)):
                if right_dtype:
                    continue
                hint = "schema.cast converts it" if _can_cast(found, rule[0]) else ""
            else:
                hint = _shape_hint(found.shape, rule[1], sizes)
                clash = None if hint else _name_clash(found.shape, rule[1], sizes, sources)
                if clash and right_dtype:
                    problems.append(Problem(path, clash))
                    continue
                hint = hint or clash or ""
        text = f"expected {_format_rule(rule, sizes)}, found {_format_leaf(leaf)}"
        problems.append(Problem(path, f"{text} ({hint})" if hint else text))
    return problems


def _can_cast(found: Found, dtype: DType) -> bool:
    """Tell whether a cast would drop no fraction and no imaginary part."""
    kinds = ["bool", "int", "float", "complex"]
    kind = category(found.dtype) if is_numpy_dtype(found.dtype) else None
    return kind is not None and kinds.index(kind) <= kinds.index(str(category(dtype)))


def _settle_names(
    paths: list[Path],
    rules: Sequence[Rule | None],
    founds: list[Found | None],
    given: dict[str, int],
) -> tuple[dict[str, int], dict[str, Path]]:
    """Give each name the size that most leaves have, so that the odd one out takes the blame."""
    votes: dict[str, dict[int, list[Path]]] = collections.defaultdict(dict)
    for path, rule, found in zip(paths, rules, founds):
        if rule and found and found.shape is not None and len(found.shape) == len(rule[1]):
            for name, size in zip(rule[1], found.shape):
                if isinstance(name, str) and isinstance(size, int) and name not in given:
                    votes[name].setdefault(size, []).append(path)
    sizes, sources = dict(given), {}
    for name, tally in votes.items():
        counts = [len(voters) for voters in tally.values()]  # torch.compile's `max` has no `key=`.
        sizes[name], voters = list(tally.items())[counts.index(max(counts))]
        sources[name] = voters[0]
    return sizes, sources


def _shape_hint(
    shape: tuple[Any, ...], dimensions: tuple[Dimension, ...], sizes: dict[str, int]
) -> str:
    def fits(found: Sequence[Any], wanted: Sequence[Dimension]) -> bool:
        return shape_fits(found, wanted, dict(sizes))

    surplus = len(shape) - len(dimensions)
    count = "one axis" if abs(surplus) == 1 else f"{abs(surplus)} axes"
    if surplus > 0:
        if fits(shape[surplus:], dimensions) and not (
            dimensions and fits(shape[:-surplus], dimensions)
        ):
            return f"{count} too many: an extra outer axis? schema.batched adds one"
        return f"{count} too many"
    if surplus < 0:
        # If the first axis is known to be there, it is the next that is missing.
        for start in (1, 0) if dimensions[0] in sizes else (0, 1):
            absent = dimensions[start : start - surplus]
            rest = (*dimensions[:start], *dimensions[start - surplus :])
            if all(isinstance(name, str) for name in dimensions[: start - surplus]) and fits(
                shape, rest
            ):
                return f"{count} too few: missing outer {' and '.join(map(str, absent))}?"
        return f"{count} too few"
    if BATCH in dimensions and TIMESTEPS in dimensions:
        swap: dict[Dimension, Dimension] = {BATCH: TIMESTEPS, TIMESTEPS: BATCH}
        if fits(shape, [swap.get(dimension, dimension) for dimension in dimensions]):
            return "batch and timesteps look swapped"
    return ""


def _name_clash(
    shape: tuple[Any, ...],
    dimensions: tuple[Dimension, ...],
    sizes: dict[str, int],
    sources: dict[str, Path],
) -> str | None:
    """Word a mismatch that is only in the sizes of named dimensions."""
    if not shape_fits(shape, [None if isinstance(d, str) else d for d in dimensions], {}):
        return None
    clashes = []
    for name, size in zip(dimensions, shape):
        if isinstance(name, str) and isinstance(size, int) and size != sizes[name]:
            source = f"at {format_path(sources[name])}" if name in sources else "was asked for"
            cause = " (wrong sequence length)" if name == TIMESTEPS and name not in sources else ""
            clashes.append(f"{name} is {size} here, but {sizes[name]} {source}{cause}")
    return "; ".join(clashes)
