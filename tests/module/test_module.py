import argparse
import copy
import functools
import pickle

import gymnasium
import ml_dtypes
import numpy as np
import pytest
from support import f32, host, plain, run

import polyarray as pa
from polyarray import nest, params


class Layer(pa.Module):
    def __init__(self, w):
        self.w = w


class Net(pa.Module):
    def __init__(self):
        shared = pa.variable([[1.0, 2.0], [3.0, 4.0]])
        self.layers = {"enc": Layer(shared), "dec": [Layer(shared)]}
        self.bias = pa.variable([0.5], dtype="float16")
        self.steps = pa.variable(0)
        self.table = pa.convert(f32(2))
        self.size, self.label = np.int64(2), "net"


class Memory(pa.StochasticModule):
    vectorized = True
    state_ = None

    @property
    def distribution(self):
        return "gaussian"

    @property
    def state_info_specs(self):
        return [("previous", (2,))]

    def reset(self, do_resets=None):
        keep = pa.convert(~np.asarray([True] if do_resets is None else do_resets))[:, None]
        xp = pa.array_namespace(keep)
        zeros = xp.zeros((keep.shape[0], 2))
        self.state_ = zeros if self.state_ is None else xp.where(keep, self.state_, zeros)


class Pendulum(pa.Object):
    def __init__(self, mass=1.0, substeps=4, *, damped=False):
        self.weight_at_start = self.mass * 10


@pytest.fixture
def net(backend):
    with pa.use_backend(backend):
        return Net()


def test_arrays_and_variables_are_leaves_and_the_rest_is_static(net):
    paths = [path for path, _ in nest.flatten_with_paths(net)]
    assert paths == [("bias",), ("layers", "dec", 0, "w"), ("steps",), ("table",)]
    assert list(net.attrs) == ["bias", "layers", "steps", "table"]
    assert net.get_params() == net.get_trainable_vars() == [net.bias, net.layers["enc"].w]
    assert net.get_global_vars() == [*net.get_params(), net.steps]
    net.layers["dec"].append(Layer(pa.variable([9.0])))
    assert net.get_param_shapes() == [(1,), (2, 2), (1,)]


def test_the_flat_vector_holds_a_tied_variable_once(net, backend):
    assert net.get_param_values().tolist() == [0.5, 1, 2, 3, 4]
    vector = np.arange(5.0)
    held = net.bias.value
    net.set_param_values(vector)
    pieces = net.flat_to_params(pa.convert(vector, backend))
    vector[:] = 9
    assert [piece.tolist() for piece in pieces] == [[0], [[1, 2], [3, 4]]]
    assert (net.bias.dtype, plain(net.bias.value)) == (np.float16, [0])
    assert plain(nest.ravel(pa.partition(net)[0])[0]) == net.get_param_values().tolist()
    assert (net.bias.value is held) == (backend in ("torch", "tensorflow"))
    assert Layer(None).get_param_values().shape == (0,)


@pytest.mark.parametrize(
    "vector",
    [np.ones(4), np.ones((1, 5)), [0, 1, 1, 1, 1e300], np.ones(5) * 1j, list("abcde")],
    ids=repr,
)
def test_a_bad_vector_changes_nothing(net, vector):
    with pytest.raises(pa.ConversionError):
        net.set_param_values(vector)
    assert net.get_param_values().tolist() == [0.5, 1, 2, 3, 4]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_ties_and_shares_nothing(net, clone, backend):
    net.cache_ = lambda: None
    twin = clone(net)
    assert twin.layers["enc"].w is twin.layers["dec"][0].w
    assert (nest.structure(twin), pa.backend_of(twin).name) == (nest.structure(net), backend)
    assert not hasattr(twin, "cache_")
    twin.set_param_values(np.zeros(5))
    twin.label = "target"
    assert net.get_param_values().sum() == 10.5
    pa.assign(net, twin)
    assert net.get_param_values().sum() == 0


def test_a_module_unpickles_in_a_fresh_process(tmp_path):
    source = "import polyarray as pa\nclass M(pa.Module):\n    pass\n"
    (tmp_path / "mine.py").write_text(source)
    code = """
        import mine, pickle, polyarray as pa
        m = mine.M()
        m.w = pa.variable([2.0])
        print(pickle.dumps(m))
    """
    data = run(code, PYTHONPATH=tmp_path)
    assert (
        run(f"import pickle; print(pickle.loads({data}).get_param_values())", PYTHONPATH=tmp_path)
        == "[2.]"
    )


def test_assign_lists_what_is_missing_and_respects_ties(net):
    with pytest.raises(pa.NestError, match=r"2 problems(.|\n)*w  .*missing\n  v  .*no such place"):
        pa.assign(net.layers["enc"], {"v": f32(2, 2)})
    with pytest.raises(pa.NestError, match="tied"):
        pa.assign(net.layers, {"enc": {"w": f32(2, 2)}, "dec": [{"w": f32(2, 2) + 1}]})
    with pytest.raises(pa.ConversionError, match="drop the fraction"):
        net.steps.assign(1.5)
    assert net.get_param_values().sum() == 10.5


def test_partition_rebuilds_a_new_tree(net):
    arrays, rebuild = pa.partition(net)
    net.steps.assign(3)
    doubled = rebuild(array * 2 for array in arrays)
    assert (doubled.get_param_values().sum(), net.get_param_values().sum()) == (21, 10.5)
    assert plain(doubled.steps.value) == 3
    with pytest.raises(pa.NestError, match="expected 2 arrays, found 1"):
        rebuild(arrays[:1])


def test_a_variable_is_checked_when_it_is_made(backend):
    assert pa.variable([1.0, 2], backend=backend).dtype == np.float32
    assert pa.variable(np.ones(1, ml_dtypes.bfloat16), name="any: text", backend=backend).trainable
    for options in [
        {"value": 1, "trainable": True},
        {"value": "1"},
        {"value": [[1], []]},
        {"value": 0.5, "dtype": int},
    ]:
        with pytest.raises(pa.ConversionError):
            pa.variable(**options, backend=backend)


@pytest.mark.parametrize("filler", [True, None, "text", (2, 2), 1e10, {"a": 1}], ids=repr)
def test_a_filled_place_stays_a_leaf_until_it_is_reassigned(filler):
    mapped = pickle.loads(pickle.dumps(nest.map(lambda _: filler, Net())))
    assert nest.leaves(mapped) == [filler] * 4
    assert nest.structure(mapped) == nest.structure(Net())
    mapped.table = "static now"
    assert nest.leaves(mapped) == [filler] * 3


def test_statics_compare_by_type_and_by_value_when_flattened():
    def structure(value):
        return nest.structure(Layer(value))

    assert len({structure(value) for value in (1, 1.0, True, 0.0, -0.0, "1", (1,), [1])}) == 8
    makers = [
        lambda: float("nan"),
        lambda: {1, 2},
        lambda: functools.partial(max, 1),
        lambda: argparse.Namespace(sizes=[1], table=np.ones(2)),
        lambda: gymnasium.spaces.Dict(a=gymnasium.spaces.Box(0, 1, (2,))),
        lambda: pa.VariableSchema([2], float),
    ]
    for make in makers:
        assert len({structure(make()), structure(make())}) == 1
    config, space = makers[3](), makers[4]()
    before = structure(config), structure(space)
    config.sizes.append(2)
    space.sample()
    assert (structure(config) == before[0], structure(space) == before[1]) == (False, True)
    assert nest.map(abs, Layer(space)).w is space


def test_a_method_in_an_attribute_follows_its_module():
    layer = Layer(pa.variable([1.0]))
    layer.read = layer.get_param_values
    assert nest.map(lambda x: x * 2, layer).read().tolist() == [2]


def test_reset_clears_only_the_marked_rows_and_reaches_sub_modules(backend):
    memory = Memory()
    agent = Layer({"policy": [memory]})
    with pa.use_backend(backend):
        agent.reset([True] * 3)
        memory.state_ = memory.state_ + 1
        agent.reset(np.array([False, True, False]))
    assert plain(memory.state_) == [[1, 1], [0, 0], [1, 1]]
    assert (nest.leaves(agent), host(memory).state_) == ([], None)
    assert (memory.state_info_keys, agent.state_info_specs, agent.vectorized) == (
        ["previous"],
        [],
        False,
    )


def test_terminate_reaches_each_sub_module_once():
    calls = []

    class Closing(pa.Module):
        def terminate(self):
            calls.append(self)

    child = Closing()
    Layer([child, child]).terminate()
    assert calls == [child]


def test_names_and_misuse():
    named = pa.Module("critic")
    assert (str(named), Net().name) == ("critic", "Net")
    named.name = "actor"
    with pytest.raises(KeyError, match="actor: lost"):
        named.throw(KeyError, "lost")
    with pytest.raises(TypeError, match="distribution"):
        pa.StochasticModule()
    with pytest.raises(TypeError, match="slots"):
        type("Slotted", (pa.Module,), {"__slots__": ("w",)})
    named.parent = named
    with pytest.raises(pa.NestError, match="contains itself"):
        named.reset()


def test_an_object_keeps_its_arguments_and_its_floats_are_leaves():
    class Heavy(Pendulum):
        def __init__(self, mass, *parts, **more):
            super().__init__(substeps=8)

    pendulum = Pendulum(2.0)
    pendulum.mass = 3.0
    assert pendulum.arguments_ == {"mass": 3.0, "substeps": 4, "damped": False}
    assert nest.leaves([pendulum, Layer(1.0)]) == [3.0, 20.0]
    heavy = params.make_from_parameters(params.get_parameters(Heavy(5.0, "a", colour="red")))
    assert heavy.arguments_ == {"mass": 5.0, "parts": ("a",), "colour": "red"}
    assert (heavy.substeps, heavy.weight_at_start) == (8, 50)
    with pytest.raises(TypeError, match="'lambda_'"):
        type("Bad", (pa.Object,), {"__init__": lambda self, lambda_: None})


def test_parameter_trees_of_objects():
    class Rig(pa.Object):
        def __init__(self, arms, gain=1.0):
            pass

    tree = params.get_parameters(Rig([Pendulum(np.ones(1), 4), Pendulum(substeps=True)], gain=2.0))
    assert repr(params.parameters_to_dict(tree)) == repr(
        {"arms:0": {"mass": np.ones(1)}, "arms:1": {"substeps": True}, "gain": 2.0}
    )
    assert list(params.parameters_to_dict(tree, tensors_only=True)) == ["arms:0", "arms:1"]
    assert params.merge_to_parameters_from_dict(tree, None) == tree
    update = {"arms:0": {"mass": 7.0}, "arms:1": None, "gain": None}
    rig = params.make_from_parameters(params.merge_to_parameters_from_dict(tree, update))
    assert (rig.arms[0].weight_at_start, rig.arms[1].substeps, rig.gain) == (70, True, 2)
    with pytest.raises(KeyError, match=r"given \['arms:0'\], but needs \['arms:0', 'arms:1'\]"):
        params.merge_to_parameters_from_dict(tree, {"arms:0": None})
    with pytest.raises(ValueError, match="'gian'"):
        params.merge_to_parameters_from_dict(tree, {"gian": 1})
    with pytest.raises(ValueError, match="found Net"):
        params.get_parameters(Net())
