"""Laws of keys and of what is drawn from them."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

import polyarray as pa
from polyarray import nest, random
from polyarray.testing._laws import Laws, to_numpy


def _keys() -> st.SearchStrategy[Any]:
    return st.integers(0, 2**64 - 1).map(lambda seed: random.key(seed, backend="numpy"))


def _draws(key: Any, shape: tuple[int, ...] = (3,)) -> dict[str, Any]:
    """Make the draws that every backend must give bit for bit."""
    first, second = random.fold_in(key, 0), random.fold_in(key, 2**32 - 1)
    return {
        "keys": random.split(second, shape),
        "floats": random.uniform(first, shape),
        "integers": random.randint(second, shape, -5, 2**31),
    }


def _derived(key: Any, shape: tuple[int, ...]) -> list[Any]:
    """Make the draws that go on to use the backend's own arithmetic and sorting."""
    return [
        random.normal(key, shape),
        random.uniform(key, shape, minval=np.float32(-1), maxval=2),
        random.bernoulli(key, 0.3, shape),
        random.categorical(key, [[0.0, 1.0, -np.inf]] * 4),
        random.permutation(key, 9),
    ]


class KeyLaws(Laws):
    def test_a_key_gives_the_same_stream_as_on_numpy(self) -> None:
        @self._for_all(_keys(), st.sampled_from([(), (0,), (2, 3)]))
        def law(key: Any, shape: tuple[int, ...]) -> None:
            own = self._native(key)
            self._assert_is(_draws(own, shape), _draws(key, shape))
            for found, expected in zip(_derived(own, shape), _derived(key, shape)):
                np.testing.assert_allclose(to_numpy(found), expected, 1e-5, 1e-6, strict=True)

    def test_a_draw_is_on_the_device_of_its_key(self) -> None:
        expected = _draws(random.key(7, backend="numpy"))
        for device in self.backend.devices():
            drawn = _draws(random.key(7, backend=self.backend, device=device))
            assert set(map(pa.device_of, nest.leaves(drawn))) == {device}
            if not device.startswith("meta"):
                self._assert_is(drawn, expected)

    def test_a_compiled_draw_follows_its_key(self) -> None:
        self._require("jit")
        compiled = pa.jit(_draws, fuse=False)

        @self._for_all(_keys())
        def law(key: Any) -> None:
            self._assert_is(compiled(self._native(key)), _draws(key))

    def test_mapped_keys_each_give_their_own_stream(self) -> None:
        self._require("vmap")
        keys = random.split(random.key(7, backend="numpy"), 3)
        expected = nest.stack([_draws(key) for key in keys], backend="numpy")
        self._assert_is(pa.vmap(_draws)(self._native(keys)), expected)
