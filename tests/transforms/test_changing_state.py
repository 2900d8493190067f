"""Changes what a function reaches at random, and holds its transforms to the plain call."""

import types

import numpy as np
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support import host

import polyarray as pa

X = np.float32([1, 2])
NAMES = st.sampled_from("abc")
NUMBERS = st.integers(-3, 3)
HOLDERS = st.integers(0, 4)
KINDS = st.sampled_from(["number", "numpy", "array", "variable", "tuple", "module"])


class Plain:
    pass


class Part(pa.Module):
    pass


def worth(value):
    if isinstance(value, pa.Variable):
        return value.value * (1 if value.trainable else 5)
    if isinstance(value, Part):
        return worth(value.inner)
    return worth(value[0]) if isinstance(value, tuple) else value


def machine(backend):
    class Changes(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            module, plain, space, table = Part(), Plain(), types.SimpleNamespace(), {}
            given = self.given = Plain()
            self.holders = [vars(module), vars(plain), vars(space), table, vars(given)]

            def fn(x, given):
                values = [getattr(module, "a", 1), getattr(plain, "b", 1), getattr(given, "c", 1)]
                values += [plain.a if hasattr(plain, "a") else 0, getattr(space, "a", 0)]
                values += [*table.values(), sum(map(ord, table)) % 5]
                for value in values:
                    x = x * 2 + pa.convert(worth(value), backend)
                return x

            self.fn, schema = fn, pa.schema_of(X)
            self.calls = [pa.jit(fn), pa.jit(pa.vmap(fn, in_axes=(0, None)))]
            traced = pa.trace(lambda x: fn(x, given), schema, backend=backend)
            self.calls.append(lambda x, _: traced(x))

        def make(self, kind, number):
            if kind in ("tuple", "module"):
                part = Part()
                part.inner = self.make("variable" if number % 2 else "array", number)
                return part if kind == "module" else (part.inner,)
            if kind == "variable":
                return pa.variable(float(number), backend=backend)
            array = np.array(number, np.float32)
            return {"number": number, "numpy": array, "array": pa.convert(array, backend)}[kind]

        def each(self, holder, cls):
            values = self.holders[holder].values()
            return [x for x in [getattr(x, "inner", x) for x in values] if isinstance(x, cls)]

        @rule(holder=HOLDERS, name=NAMES, kind=KINDS, number=NUMBERS)
        def bind(self, holder, name, kind, number):
            self.holders[holder][name] = self.make(kind, number)

        @rule(holder=HOLDERS, kind=KINDS, number=NUMBERS)
        def bind_all(self, holder, kind, number):
            self.holders[holder].update({name: self.make(kind, number) for name in "abc"})

        @rule(number=NUMBERS)
        def write_in_place(self, number):
            for holder in range(5):
                for array in self.each(holder, np.ndarray):
                    array[...] = number
                for variable in self.each(holder, pa.Variable):
                    variable.assign(number)

        @rule(holder=HOLDERS, name=NAMES)
        def delete(self, holder, name):
            self.holders[holder].pop(name, None)

        @rule(source=HOLDERS, holder=HOLDERS, name=NAMES)
        def tie(self, source, holder, name):
            for value in list(self.holders[source].values())[:1]:
                self.holders[holder][name] = value

        @rule(change=st.sampled_from([pa.freeze, pa.unfreeze]))
        def freeze(self, change):
            for holder in range(5):
                for variable in self.each(holder, pa.Variable):
                    change(variable)

        @invariant()
        def equals_the_plain_call(self):
            x = pa.convert(X, backend)
            expected = host(self.fn(x, self.given))
            for call in self.calls:
                np.testing.assert_array_equal(host(call(x, self.given)), expected)

    return Changes


def test_a_transformed_call_equals_the_plain_one_as_its_state_changes(backend):
    limits = settings(settings.default, max_examples=6, stateful_step_count=14)
    run_state_machine_as_test(machine(backend), settings=limits)
