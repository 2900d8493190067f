"""A nest of independent distributions."""

from collections.abc import Callable
from typing import Any, Self

import polyarray as pa
from polyarray import nest, random
from polyarray._inputs import differ, format_path, shown
from polyarray.backend import Array
from polyarray.distributions._base import Distribution, floats, kl


def _is_part(part: Any) -> bool:
    return isinstance(part, Distribution)


class Joint(Distribution):
    """Independent distributions with one batch shape. A value is a nest like `parts`.

    >>> parts = {"jump": distributions.Bernoulli(3.0), "turn": distributions.Normal(0.5, 1.0)}
    >>> nest.map(float, distributions.Joint(parts).mode())
    {'jump': 1.0, 'turn': 0.5}
    """

    def __init__(self, parts: Any) -> None:
        def opened(path: tuple[Any, ...], part: Any) -> Any:
            if not _is_part(part):
                raise pa.NestError(
                    f"at {format_path(path)}: expected a distribution, found {type(part).__name__}"
                )
            return part.parts if isinstance(part, Joint) else part

        self.parts = nest.map_with_path(opened, parts, is_leaf=_is_part)
        if not nest.leaves(self.parts, is_leaf=_is_part):
            raise pa.NestError("at parts: expected at least one distribution, found none")

    def _each(self, fn: Callable[..., Any], *others: Any, name: str = "value") -> list[Any]:
        """Call `fn` on each part and what the others have there, and say where an error arose."""
        found = []

        def call(path: tuple[Any, ...], *arguments: Any) -> None:
            try:
                found.append(fn(*arguments))
            except pa.NestError as error:
                raise pa.NestError(f"in part {format_path(path)}: {error}") from None

        try:
            nest.map_with_path(call, self.parts, *others, is_leaf=_is_part)
        except pa.NestError as error:
            text = str(error).replace("nest 0", "the distribution").replace("nest 1", name)
            raise pa.NestError(text) from None
        return found

    def _packed(self, values: Any) -> Any:
        return nest.unflatten(nest.structure(self.parts, is_leaf=_is_part), values)

    def _keys(self, key: Array) -> Any:
        count = len(nest.leaves(self.parts, is_leaf=_is_part))
        return self._packed([random.fold_in(key, index) for index in range(count)])

    def _sum(self, terms: Any) -> Array:
        _, total, *rest = floats(*terms)
        (first, _), *others = nest.flatten_with_paths(self.parts, is_leaf=_is_part)
        for (path, _), term in zip(others, rest):
            if differ(term.shape, total.shape):
                raise pa.NestError(
                    f"at {format_path(path)}: the batch is {shown(term.shape)} here, but "
                    f"{shown(total.shape)} at {format_path(first)}; event_dims= says how many "
                    "axes make up one value"
                )
            total = total + term
        return total

    def sample(self, key: Array, shape: Any = ()) -> Any:
        return self._packed(self._each(lambda part, own: part.sample(own, shape), self._keys(key)))

    def sample_and_log_prob(self, key: Array, shape: Any = ()) -> tuple[Any, Array]:
        pairs = self._each(lambda part, own: part.sample_and_log_prob(own, shape), self._keys(key))
        values, log_probs = zip(*pairs)
        return self._packed(values), self._sum(log_probs)

    def log_prob(self, value: Any) -> Array:
        return self._sum(self._each(lambda part, own: part.log_prob(own), value))

    def mode(self) -> Any:
        return self._packed(self._each(lambda part: part.mode()))

    def entropy(self) -> Array:
        return self._sum(self._each(lambda part: part.entropy()))

    def _kl(self, other: Self) -> Array:
        return self._sum(self._each(kl, other.parts, name="q"))
