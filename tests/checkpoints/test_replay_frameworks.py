"""docs/examples/replay.py goes on from a checkpoint as if it had never stopped."""

import re
import runpy
import signal

import numpy as np
import pytest
import safetensors.numpy
from support import FRAMEWORKS, ROOT, python

import polyarray as pa

REPLAY = ROOT / "docs" / "examples" / "replay.py"
SMALL = {"WARM_UP": 20, "CAPACITY": 64, "WIDTH": 8, "BATCH": 8, "DECAY": 0.98}
"""So that 90 steps learn, act on what they learnt, and go round the buffer."""


@pytest.fixture(scope="module")
def train():
    names = runpy.run_path(REPLAY)["main"].__globals__
    names.update(SMALL)

    def run(backend, path, steps, seed):
        """Give the file's description, which has every number and random stream, and tensors."""
        with pa.use_backend(backend):
            names["main"]([f"--steps={steps}", f"--seed={seed}", f"--checkpoint={path}"])
        with safetensors.safe_open(path, "numpy") as file:
            tree = file.metadata()["polyarray.tree"]
        return tree, safetensors.numpy.load_file(path)

    return run


def assert_same(found, expected):
    assert found[0] == expected[0]
    np.testing.assert_equal(found[1], expected[1])


def test_a_run_goes_on_bit_for_bit_and_on_the_next_framework(train, framework, tmp_path, capsys):
    following = FRAMEWORKS[(FRAMEWORKS.index(framework) + 1) % len(FRAMEWORKS)]
    whole = train(framework, tmp_path / "whole", 90, seed=1)
    _, begun = train(framework, tmp_path / "here", 45, seed=1)
    assert "recent.0.0" in begun  # It stopped in the middle of an episode.
    (tmp_path / "there").write_bytes((tmp_path / "here").read_bytes())
    assert_same(train(framework, tmp_path / "here", 90, seed=2), whole)
    assert f"training on {framework} from step 45" in capsys.readouterr().out
    tree, tensors = train(following, tmp_path / "there", 90, seed=3)
    assert re.sub(r"(\.\d\d)\d+", r"\1", tree) == re.sub(r"(\.\d\d)\d+", r"\1", whole[0])
    for name, expected in whole[1].items():
        np.testing.assert_allclose(tensors[name], expected, rtol=1e-3, atol=1e-5, err_msg=name)
    assert np.abs(whole[1]["nets.online.w.0"] - begun["nets.online.w.0"]).max() > 0.01


def test_a_killed_run_goes_on_from_its_last_checkpoint(train, tmp_path):
    framework = "jax" if "jax" in FRAMEWORKS else FRAMEWORKS[0]
    code = f"""
import runpy, signal
names = runpy.run_path({str(REPLAY)!r})["main"].__globals__
names.update({SMALL})
step = names["Run"].step
names["Run"].step = lambda x: step(x) if x.steps < 50 else signal.raise_signal(signal.SIGKILL)
names["main"](["--every", "15", "--seed", "1", "--checkpoint", {str(tmp_path / "killed")!r}])
"""
    result = python("-c", code, check=False, POLYARRAY_BACKEND=framework)
    assert (result.returncode, result.stdout.split()[-4]) == (-signal.SIGKILL, "45,")
    resumed = train(framework, tmp_path / "killed", 90, seed=2)
    assert_same(resumed, train(framework, tmp_path / "whole", 90, seed=1))
