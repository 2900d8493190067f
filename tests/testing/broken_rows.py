"""Backends whose rows have one fault each."""

import numpy as np
from polyarray_strict import StrictBackend

from polyarray.backend import Rows


def memory(array):
    return array if type(array) is np.ndarray else array._array


class PutsInPlace(Rows):
    def put(self, xp, array, indices, values, add):
        array[...] = super().put(xp, array, indices, values, add)
        return array


class AddsOnce(Rows):
    def put(self, xp, array, indices, values, add):
        return super().put(xp, array, indices, values + xp.take(array, indices, axis=0), False)


class WritesTheFirstRow(Rows):
    def write(self, arrays, indices, values):
        results = [array.__array_namespace__().asarray(array, copy=True) for array in arrays]
        for result, value in zip(results, values):
            memory(result)[indices * 0] = memory(value)
        return results


class WritesUnderViews(Rows):
    """It reads each value only when its turn comes, too."""

    def write(self, arrays, indices, values):
        for array, value in zip(arrays, values):
            memory(array)[indices] = memory(value)
        return arrays


for _rows in (Rows, *Rows.__subclasses__()):
    globals()[f"{_rows.__name__}Backend"] = type("Backend", (StrictBackend,), {"rows": _rows()})
