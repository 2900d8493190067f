"""More than one device, process or thread."""

import concurrent.futures
import itertools
import multiprocessing
import pickle

import jax
import numpy as np
import pytest
import torch
import workers
from support import BACKENDS, FRAMEWORKS, f32, plain, python, run

import polyarray as pa
from polyarray import nest

VALUES = np.arange(16, dtype=np.float32).reshape(8, 2)


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
def test_sharded_jax_arrays_keep_their_sharding_and_their_values(tmp_path, backend, axis_type):
    kind = getattr(jax.sharding.AxisType, axis_type)
    mesh = jax.make_mesh((4,), ("rows",), (kind,), devices=jax.devices("cpu"))
    sharding = jax.NamedSharding(mesh, jax.P("rows"))
    tree = pa.to_device(pa.convert({"x": VALUES, "w": pa.variable(VALUES)}, "jax"), sharding)
    with jax.transfer_guard("disallow_explicit"):
        assert pa.schema_of(tree, [pa.BATCH]).validate(tree) == {"batch": 8}
    assert tree["x"]._npy_value is None, "it was gathered"
    module = workers.Linear(tree["w"])
    module.set_param_values(module.get_param_values())
    pa.save(tmp_path / "s", tree)
    for kept in (tree, nest.map(lambda x: x + 0, tree), pa.load(tmp_path / "s", like=tree)):
        assert [pa.device_of(x).is_equivalent_to(sharding, 2) for x in nest.leaves(kept)] == [
            True
        ] * 2
    for whole in (pa.convert(tree, backend), pa.load(tmp_path / "s", backend=backend)):
        assert plain(nest.leaves(whole)) == [VALUES.tolist()] * 2
    assert plain(pa.jit(lambda t, k: t["x"] * k)(tree, np.float32(2))) == (VALUES * 2).tolist()
    for index, expected in [
        (nest.unstack, VALUES),
        (lambda x: nest.nest_unstack(x, 2), VALUES[:2]),
        (lambda x: nest.take(x, [5, 0]), VALUES[[5, 0]]),
    ]:
        array = tree["x"]
        if axis_type == "Explicit":
            with pytest.raises(pa.NestError, match="gather it first"):
                index(array)
            array = pa.to_device(array, "cpu")
        assert plain(index(array)) == expected.tolist()
    assert plain(nest.ravel(tree)[0]) == VALUES.ravel().tolist() * 2
    with pytest.raises(pa.ConversionError, match="can't share"):
        pa.convert(tree, "numpy", copy=False)
    with pytest.raises(pa.BackendError, match="at odd: "):
        pa.convert({"odd": f32(3)}, "jax", device=sharding)


def test_two_ranks_average_gradients_and_hold_dtensors(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        ranks = pool.map(
            lambda rank: python(workers.__file__, rank, tmp_path, GLOO_SOCKET_IFNAME="lo"), "01"
        )
        printed = [result.stdout.strip() for result in ranks]
    expected = workers.gradient(workers.Linear(pa.variable([1.0, -1.0], backend="torch")), VALUES)
    assert printed == [str(expected.get_param_values().tolist())] * 2
    assert pa.load(tmp_path / "0")["x"].tolist() == VALUES.tolist()


def test_everything_crosses_a_pool_whose_workers_run_other_backends():
    module = workers.Linear(pa.variable([1.0, 2.0]))
    schema, structure = pa.schema_of({"x": f32(2)}), nest.structure({"x": 0})
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = {
            name: pool.submit(workers.evaluate, name, module, schema, structure, 2)
            for name in FRAMEWORKS
        }
        failure = pool.submit(workers.evaluate, "numpy", module, schema, structure, 3).exception()
        for name, result in results.items():
            returned, *rest = result.result()
            assert (pa.backend_of(returned).name, returned.get_param_values().tolist()) == (
                name,
                [2, 4],
            )
            assert rest == [schema, structure]
    assert [problem.path for problem in failure.problems] == [("x",)]


def test_a_variable_sent_to_a_process_is_not_shared_with_it():
    variable = pa.variable([1.0], backend="torch")
    pickle.loads(multiprocessing.reduction.ForkingPickler.dumps(variable)).assign([2])
    assert variable.value.tolist() == [1]


def test_stack_is_a_collate_function_for_workers():
    steps = [
        {"obs": torch.full((2,), n), "mask": np.ones(1, bool), "reward": float(n)} for n in range(6)
    ]
    loader = torch.utils.data.DataLoader(
        steps, 2, collate_fn=nest.stack, num_workers=2, multiprocessing_context="spawn"
    )
    whole = nest.concatenate(loader)
    assert all(isinstance(leaf, torch.Tensor) for leaf in nest.leaves(whole))
    assert plain(whole) == plain(nest.stack(steps))


@pytest.mark.parametrize("order", list(itertools.permutations(FRAMEWORKS)), ids="-".join)
def test_every_import_order_works(order):
    code = f"""
        import {order[0]}
        import polyarray as pa
        class Early(pa.Module):
            def __init__(self):
                self.w = pa.variable([1.0, 2.0])
        import {", ".join(order[1:])}
        module = Early()
        flatteners = dict(
            jax=jax.tree.leaves,
            tensorflow=tensorflow.nest.flatten,
            torch=torch.utils._pytree.tree_leaves,
        )
        for name in {order}:
            assert flatteners[name](module)[0] is module.w.value
            moved = pa.convert(module, name)
            print(pa.convert(moved.w.value * 2, "numpy"), end="")
    """
    assert run(code) == "[2. 4.]" * 3


def test_the_first_use_of_a_backend_may_be_inside_torch_compile():
    code = """
        import polyarray as pa, torch
        schema = pa.NestSchema({"x": pa.VariableSchema([2, 1], "float32")})
        def fn(x):
            batch = pa.nest.stack([{"x": x}, {"x": x}])
            schema.validate(batch)
            return pa.array_namespace(batch).sum(batch["x"])
        print(torch.compile(fn, fullgraph=True, backend="eager")(torch.ones(1)))
    """
    assert run(code) == "tensor(2.)"


def test_threads_on_different_backends_leave_each_other_alone():
    square = pa.jit(lambda module: module.w.value**2)

    def work(name):
        with pa.use_backend(name):
            for step in range(30):
                module = workers.Linear(pa.variable([0.0]))
                module.w.assign([step])
                result = square(module)
                assert (pa.backend_of(result).name, plain(result)) == (name, [step**2])
        return name

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, BACKENDS * 2)) == BACKENDS * 2
