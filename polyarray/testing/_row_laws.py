"""Laws of reading and writing rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from hypothesis import strategies as st

import polyarray as pa
from polyarray import nest
from polyarray.testing import _strategies
from polyarray.testing._laws import Laws

_ROWS = st.one_of(
    st.integers(-3, 2),
    st.lists(st.integers(-3, 2), max_size=3, unique_by=lambda row: row % 3),
)


class RowLaws(Laws):
    def _batches(self, data: st.DataObject, *outers: tuple[int, ...]) -> list[Any]:
        """Draw nests that differ only in their leading axes, and in their values."""
        schema = data.draw(self._schemas(named=False))
        return [data.draw(_strategies.values(schema.batched(*outer))) for outer in outers]

    def _variables(self, tree: Any) -> Any:
        return nest.map(lambda x: pa.variable(x, trainable=False, backend=self.backend), tree)

    def test_put_agrees_with_numpy_and_leaves_its_argument_alone(self) -> None:
        @self._for_all(_ROWS, st.data())
        def law(rows: Any, data: st.DataObject) -> None:
            tree, values = self._batches(data, (3,), np.shape(rows))
            native = self._native(tree)
            self._assert_is(nest.put(native, rows, self._native(values)), _put(tree, rows, values))
            self._assert_is(native, tree)

    def test_put_sums_what_it_adds_to_one_row(self) -> None:
        start, values = np.ones((2, 3), np.int32), np.arange(6, dtype=np.int32).reshape(2, 3)
        found = nest.put(self._native(start), [2, 0, -1], self._native(values), axis=1, add=True)
        self._assert_is(found, np.array([[2, 1, 3], [5, 1, 9]], np.int32))

    def test_where_chooses_whole_rows(self) -> None:
        @self._for_all(st.data())
        def law(data: st.DataObject) -> None:
            a, b = self._batches(data, (3,), (3,))
            found = nest.where(*self._native([np.array([True, False, True]), a, b]))
            self._assert_is(found, _put(a, 1, nest.map(lambda x: x[1], b)))

    def test_writing_rows_changes_just_those(self) -> None:
        @self._for_all(_ROWS, st.booleans(), st.data())
        def law(rows: Any, is_native: bool, data: st.DataObject) -> None:
            tree, values = self._batches(data, (3,), np.shape(rows))
            buffer = self._variables(tree)
            pa.assign(buffer, self._native(values) if is_native else values, at=rows)
            self._assert_is(nest.leaves(buffer), nest.leaves(_put(tree, rows, values)))

    def test_writing_rows_reads_all_values_before_it_writes(self) -> None:
        a, b = self._variables([np.array([[1], [2]], np.int32), np.array([[3], [4]], np.int32)])
        pa.assign([a, b], [b.value[0, ...], a.value[0, ...]], at=0)
        self._assert_is(nest.stack([a.value, b.value]), np.array([[[3], [2]], [[1], [4]]], "i4"))

    def test_writing_rows_changes_nothing_that_was_read_or_copied_before(self) -> None:
        start = np.zeros((2, 16), np.float32)
        buffer = self._variables(start)
        readers: list[Callable[[], Any]] = [
            lambda: pa.convert(buffer.value, "numpy"),
            lambda: pa.convert(buffer, self.backend, copy=True).value,
            lambda: nest.take(buffer.value, slice(None)),
        ]
        if not self.backend.variable_types:
            readers.append(lambda: buffer.value[0, ...])
        for read in readers:
            pa.assign(buffer, start, at=slice(None))
            earlier = read()
            pa.assign(buffer, start[0] + 1, at=0)
            assert not pa.convert(earlier, "numpy").any()

    def test_a_failed_write_of_rows_changes_nothing(self) -> None:
        start = {"a": np.ones((2, 2), np.float32), "b": np.ones(2, np.int32)}
        buffer = self._variables(start)
        for last in (np.zeros(1, np.int32), 0.5, 2**40):
            with pytest.raises(pa.ConversionError, match="at b: "):
                pa.assign(buffer, {"a": np.zeros(2, np.float32), "b": last}, at=0)
        self._assert_is(nest.leaves(buffer), nest.leaves(start))


def _put(tree: Any, rows: Any, values: Any) -> Any:
    def one(array: Any, value: Any) -> Any:
        result = array.copy()
        result[rows] = value
        return result

    return nest.map(one, tree, values)
