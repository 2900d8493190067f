"""Traces a function so that whatever it reads of Variables, Modules and models stays current."""

import collections
import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from polyarray._tree import Carrier, Leaf, Node, Reference, part_of, references
from polyarray.backend import Array, Backend, FlatFunction, host_values, move, numeric_owner, owner
from polyarray.module import Module
from polyarray.state import Model, Reads, Variable, is_noting_reads, unnoted
from polyarray.transforms._binding import keep
from polyarray.transforms._flat import FlatCall, Frame
from polyarray.transforms._watch import Watch, is_model

_MOST_STEPS = 20_000
_MOST_STATES = 8

_Result = TypeVar("_Result")


class _Again(Exception):
    """Ends a trace that had the wrong Variables for its inputs."""

    def __init__(self, variables: list[Variable]) -> None:
        self.variables = variables


class Trace:
    """A flat function whose last inputs are the values of the Variables that `fn` closes over."""

    run: FlatFunction
    """What the backend made of it."""
    watch: Watch | None = None
    _carrier: Carrier

    def __init__(
        self, fn: Callable[..., Any], frame: Frame, backend: Backend, models: list[Model]
    ) -> None:
        self._flat, self._frame, self._backend = FlatCall(fn, frame, backend), frame, backend
        self._models = [model.value for model in models]
        with unnoted():
            self._reach = list(references(fn, _MOST_STEPS, scopes=True))
            found = {id(x): x for _, x, _ in self._reach if issubclass(type(x), Variable)}
            # A good guess saves running the function twice.
            self.variables: list[Variable] = [
                x for x in found.values() if owner(type(x.value)) is backend and self._is_input(x)
            ]
        self._is_guess, self._is_settled = True, False

    def settle(self, start: Callable[[], _Result]) -> _Result:
        """Call `start`, which has the backend trace this, until the inputs are the right ones."""
        while True:
            try:
                return start()
            except _Again as again:
                self.variables, self._is_guess = again.variables, False

    def values(self) -> list[Array]:
        """Give the present value of each Variable among the inputs."""
        return [move(variable.value, self._backend) for variable in self.variables]

    def result(self, outputs: list[Array], node: Node, leaves: list[Any]) -> Any:
        """Give the function's result for a call whose arguments have this node and these leaves."""
        if self._is_one_array:
            return outputs[0]
        frame = self._flat.output
        if self._carrier.is_needed:
            frame = Frame(*self._carrier.carry(node, leaves), frame.places)
        return frame.fill(outputs)

    def __call__(self, arrays: list[Array]) -> list[Array]:
        count = len(arrays) - len(self.variables)
        try:
            with Reads(self.variables, arrays[count:]) as reads:
                outputs = self._flat(arrays[:count])
        except Exception:
            if self._is_settled or not self.variables:
                raise
            # The function may need their values, as `float(v.value)` does. They are then
            # constants, and it is traced again when one changes.
            raise _Again([]) from None
        self._carrier = Carrier(self._frame[:2], self._flat.output[:2])
        self._is_one_array = len(outputs) == 1 and part_of(self._flat.output.node) == Leaf()
        if not self._is_settled:
            with unnoted():
                self._finish(reads.found())
        return outputs

    def _is_input(self, variable: Variable) -> bool:
        """A trace sees a write to the framework's own variable without help."""
        source, value = numeric_owner(variable.value), variable.value
        if source is None or source.is_traced(value):
            return False
        return not (source is self._backend and isinstance(value, source.variable_types))

    def _finish(self, read: list[tuple[Any, set[str]]]) -> None:
        variables = [x for x, names in read if isinstance(x, Variable) and "_value" in names]
        inputs = [variable for variable in variables if self._is_input(variable)]
        if self._is_guess and set(inputs) != set(self.variables):
            raise _Again(inputs)
        watch = Watch()
        for variable in set(variables) - set(self.variables):
            can_change = variable in inputs and not _is_replaced(variable)
            watch.add_place(functools.partial(_bytes if can_change else _value, variable))
        for subject, names in read:
            if isinstance(subject, Module):
                watch.add_attributes(subject, names)
            elif "_settings" in names:  # `freeze` changes them in place.
                watch.add_place(functools.partial(getattr, subject, "trainable"))
        reached = {id(x): x for _, x, _ in self._reach}.values()
        models = [*self._models, *filter(is_model, reached)]
        for model in models:
            watch.add_model(model)
        for place in _ways_to([*models, *[subject for subject, _ in read]], self._reach):
            watch.add_place(place)
        watch.start()
        self.watch, self._reach, self._is_settled = watch or None, [], True


_value = operator.attrgetter("value")


def _bytes(variable: Variable) -> bytes:
    return host_values(variable.value).tobytes()


def _is_replaced(variable: Variable) -> bool:
    """Tell whether a Variable's array is never written, so that a new value is a new array."""
    backend = owner(type(variable.value))
    return backend is not None and not (backend.mutable or backend.variable_types)


def _ways_to(ends: list[Any], reach: list[Reference]) -> Iterator[Callable[[], Any]]:
    """Give each place, such as a closure's cell, through which the function reached these."""
    arrivals, counted = collections.defaultdict(list), set()
    for reference in reach:
        arrivals[id(reference.target)].append(reference)
    for end in ends:
        for source, _, read in arrivals.pop(id(end), ()):
            ends += [] if source is None else [source]
            if read is not None:
                yield read
            if isinstance(source, (list, collections.deque)) and id(source) not in counted:
                counted.add(id(source))
                yield source.__len__


class Traces:
    """The traces of one function. A key has several if what the function reads has changed."""

    def __init__(self) -> None:
        self._by_key: dict[Hashable, list[Trace]] = {}

    def find(self, key: Hashable) -> Trace | None:
        for trace in self._by_key.get(key, ()):
            # An outer trace must see this function's reads for itself.
            if trace.watch is None or (not is_noting_reads() and trace.watch.holds()):
                return trace
        return None

    def add(self, key: Hashable, trace: Trace) -> None:
        if trace.watch is None or not is_noting_reads():
            keep(self._by_key, key, [trace, *self._by_key.get(key, ())][:_MOST_STATES])
