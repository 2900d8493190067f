"""Laws of nests, schemas, modules and checkpoints."""

import pickle
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from hypothesis import strategies as st

import polyarray as pa
from polyarray import nest
from polyarray.testing import _strategies
from polyarray.testing._laws import Laws, assert_same_bits, to_numpy


class Holder(pa.Module):
    def __init__(self, tree: Any, backend: Any) -> None:
        self.parts = nest.map(lambda array: pa.variable(array, backend=backend), tree)
        self.tied = self.get_global_vars()[:1]
        self.frozen = pa.variable([7.0], trainable=False, backend=backend)


class DataLaws(Laws):
    def test_leaves_are_in_sorted_key_order_and_keys_keep_theirs(self) -> None:
        tree = self._native({key: np.full(1, ord(key), np.int32) for key in "bca"})
        assert [chr(to_numpy(leaf)[0]) for leaf in nest.leaves(tree)] == ["a", "b", "c"]
        assert list(nest.map(lambda leaf: leaf, tree)) == ["b", "c", "a"]

    def test_its_framework_sees_a_module_as_one_node_of_distinct_arrays(self) -> None:
        if self.backend.nest is None:
            pytest.skip(f"the {self.backend.name} backend declares no nest")
        module = Holder([np.ones(2, np.float32)], self.backend)
        assert self.backend.nest.is_node_type(Holder)
        _, children, aux = self.backend.nest.flatten(module)
        assert list(map(id, children)) == [id(module.frozen.value), id(module.parts[0].value)]
        rebuilt = self.backend.nest.unflatten(Holder, aux, ["x", "y"])
        assert (rebuilt.frozen.value, rebuilt.tied[0].value) == ("x", "y")

    def test_stack_agrees_with_numpy_and_unstack_undoes_it(self) -> None:
        @self._for_all(
            self._schemas(named=False), st.integers(1, 3), st.sampled_from([0, -1]), st.data()
        )
        def law(schema: pa.Schema, count: int, axis: int, data: st.DataObject) -> None:
            items = [data.draw(_strategies.values(schema)) for _ in range(count)]
            expected = nest.map(lambda *leaves: np.stack(leaves, axis), *items)
            stacked = nest.stack(self._native(items), axis)
            self._assert_is(stacked, expected)
            self._assert_is(nest.stack(items, axis, backend=self.backend), expected)
            if nest.leaves(stacked):
                self._assert_is(nest.unstack(stacked, axis), items)

    def test_concatenate_and_take_agree_with_numpy(self) -> None:
        @self._for_all(
            self._schemas(named=False), st.lists(st.integers(-3, 2), max_size=3), st.data()
        )
        def law(schema: pa.Schema, indices: list[int], data: st.DataObject) -> None:
            parts = [data.draw(_strategies.values(schema.batched(size))) for size in (1, 2)]
            expected = nest.map(lambda *leaves: np.concatenate(leaves), *parts)
            whole = nest.concatenate(self._native(parts))
            self._assert_is(whole, expected)
            self._assert_is(nest.take(whole, indices), nest.map(lambda x: x[indices], expected))
            self._assert_is(nest.take(whole, -1), nest.map(lambda x: x[-1, ...], expected))

    def test_stack_promotes_and_names_a_misshapen_item(self) -> None:
        mixed: list[Any] = [np.array([1], np.int8), np.array([2.5], np.float32)]
        self._assert_is(nest.stack(self._native(mixed)), np.stack(mixed))
        with pytest.raises(pa.NestError, match=r"at h: item 1 has shape \(1,\)"):
            nest.stack(self._native([{"h": np.zeros(3, np.int32)}, {"h": np.zeros(1, np.int32)}]))

    def test_ravel_lays_leaves_out_as_numpy_does_and_unravel_undoes_it(self) -> None:
        floats = _strategies.schemas(st.just("float32")).flatmap(_strategies.values)

        @self._for_all(floats.filter(nest.leaves))
        def law(tree: Any) -> None:
            vector, unravel = nest.ravel(self._native(tree))
            self._assert_is(vector, np.concatenate([x.ravel() for x in nest.leaves(tree)]))
            self._assert_is(unravel(vector), tree)
            self._assert_is(unravel(nest.stack([vector] * 2)), nest.stack([tree] * 2))

    def test_what_a_schema_makes_fits_it(self) -> None:
        @self._for_all(self._schemas(), st.integers(0, 3))
        def law(schema: pa.Schema, size: int) -> None:
            dims: dict[str, Any] = {"batch": size, "timesteps": 2}
            zeros = schema.zeros(backend=self.backend, **dims)
            self._assert_is(zeros, schema.np_zeros(**dims))
            sample = schema.sample(size, backend=self.backend, **dims)
            self._assert_is(sample, schema.sample(size, backend="numpy", **dims))
            for value in (zeros, sample, schema.variable(backend=self.backend, **dims)):
                assert schema.validate(value).items() <= dims.items()
                assert pa.schema_of(nest.leaves(value)) == pa.schema_of(nest.leaves(zeros))

    def test_placeholders_fit_their_schema_and_no_other(self) -> None:
        @self._for_all(self._schemas(), st.sampled_from([None, 3]))
        def law(schema: pa.Schema, size: int | None) -> None:
            made = schema.placeholder(backend=self.backend, batch=size)
            made = made.tree if isinstance(made, pa.NestSchema) else made
            schema.validate(made, batch=size)
            assert schema.batched(1).matches(made) == (not nest.leaves(made))

        fixed = pa.VariableSchema([2], "float32").placeholder(backend=self.backend)
        assert not pa.VariableSchema([3], "float32").matches(fixed)
        assert not pa.VariableSchema([2], "int32").matches(fixed)

    def test_validation_names_every_problem(self) -> None:
        row = pa.VariableSchema([pa.BATCH], "float32")
        value = {
            "a": np.zeros(6, np.float32),
            "b": np.zeros(4, np.float32),
            "c": np.zeros(6, np.int32),
        }
        with pytest.raises(pa.SchemaError, match="batch is 4 here, but 6 at a") as caught:
            pa.NestSchema({"a": row, "b": row, "c": row}).validate(self._native(value))
        assert [problem.path for problem in caught.value.problems] == [("b",), ("c",)]

    def test_the_flat_vector_is_the_same_as_on_numpy(self) -> None:
        @self._for_all(_strategies.schemas(st.just("float32")).flatmap(_strategies.values))
        def law(tree: Any) -> None:
            module, reference = Holder(tree, self.backend), Holder(tree, "numpy")
            assert_same_bits(module.get_param_values(), reference.get_param_values())
            vector = np.arange(len(reference.get_param_values()), dtype=np.float64)
            for each in (module, reference):
                each.set_param_values(vector)
            module.get_param_values()[:] = -1
            self._assert_is(module, reference)
            assert module.get_param_values().tolist() == vector.tolist()

    def test_checkpoints_and_pickles_come_back_whole(self) -> None:
        dtypes = _strategies.dtypes(self.backend).filter(lambda dtype: dtype != np.complex128)

        @self._for_all(_strategies.schemas(dtypes).flatmap(_strategies.values))
        def law(tree: Any) -> None:
            module, reference = Holder(tree, self.backend), Holder(tree, "numpy")
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "module.safetensors"
                module.save(path)
                assert_same_bits(Holder.load(path, backend="numpy"), reference)
                self._assert_is(Holder.load(path, backend=self.backend), reference)
                self._assert_is(Holder.load(path, like=module), reference)
            self._assert_is(pickle.loads(pickle.dumps(module)), reference)
