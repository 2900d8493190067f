import numpy as np
from hosted import Holder, Net

import polyarray as pa


def test_it_is_indented_folds_repeats_and_counts_a_tie_once(backend):
    assert repr(Net(backend)).replace(f", backend={backend!r}", "") == (
        """Net(
  layers=[
    2 x Dense(
      b=Variable(float32[2]),
      w=Variable(float32[2, 2]),
    ),
  ],
  scale=Variable(float32[], trainable=False),
  shift=float32[2],
  steps=Variable(int32[], trainable=False),
)  # 8 trainable and 2 frozen parameters"""
    )


def test_only_equal_neighbours_fold():
    blocks = [Holder(w=pa.variable(np.zeros(n))) for n in (1000, 1000, 3, 1000)]
    text = repr(Holder(blocks=blocks))
    assert (text.count("Holder("), text.count(" x ")) == (4, 1)
    assert text.endswith("3,003 trainable and 0 frozen parameters")


def test_a_small_module_without_variables_takes_one_line():
    class Own(pa.Module):
        def __repr__(self):
            return "own"

    module = Holder(a=(1,), b={"k": "v"}, c=Own(), cache_=1)
    assert repr(module) == "Holder(a=(1,), b={'k': 'v'}, c=own)"


def test_any_module_can_be_shown():
    module = Holder(w=pa.variable(1.0))
    assert "Variable('text')" in repr(pa.nest.map(lambda _: "text", module))
    module.parents, module.method = [module], module.reset
    assert "method=<its method reset>,\n  parents=[...]" in repr(module)
