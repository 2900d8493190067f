"""docs/examples/sac.py, on episodes of a few steps."""

import re
import runpy

import gymnasium
import numpy as np
import pytest
from support import FRAMEWORKS, ROOT, host

import polyarray as pa
from polyarray import nest

SAC = ROOT / "docs" / "examples" / "sac.py"


@pytest.fixture(scope="module")
def sac():
    names = runpy.run_path(SAC)["main"].__globals__
    names.update(WARM_UP=6, CAPACITY=20)  # So that three episodes learn, and fill the buffer.
    return names


@pytest.fixture
def train(sac, monkeypatch):
    monkeypatch.setattr(gymnasium.spec("Pendulum-v1"), "max_episode_steps", 8)

    def run(name, path, episodes, *options):
        """Give the exit status, and all that the checkpoint holds."""
        with pa.use_backend(name):
            status = sac["main"](["--checkpoint", str(path), "--episodes", str(episodes), *options])
            loaded = pa.load(path, like=sac["Run"](gymnasium.make("Pendulum-v1"), 0))
        return status, dict(nest.flatten_with_paths(host(loaded)))

    return run


def test_it_names_no_framework():
    assert not re.search(r"\b(tf|tensorflow|jax|torch)\b", SAC.read_text().partition("\n")[2])


def test_a_run_resumes_exactly_and_on_the_next_framework(train, framework, tmp_path, capsys):
    following = FRAMEWORKS[(FRAMEWORKS.index(framework) + 1) % len(FRAMEWORKS)]
    status, whole = train(framework, tmp_path / "whole", 3, "--seed", "1", "--goal", "0")
    assert (status, whole["episodes",], whole["opt", "count"]) == (1, 3, 18)
    assert re.search(r"\[#{30}\] episode 3/3, mean return +-\d", capsys.readouterr().out)
    _, begun = train(framework, tmp_path / "here", 2, "--seed", "1")
    (tmp_path / "there").write_bytes((tmp_path / "here").read_bytes())
    status, resumed = train(framework, tmp_path / "here", 3, "--resume")
    _, moved = train(following, tmp_path / "there", 3, "--resume")
    assert f"training on {following} from episode 2" in capsys.readouterr().out
    assert status == 0
    weights = "nets", "actor", "layers", 0, "weight"
    assert np.abs(whole[weights] - begun[weights]).max() > 5e-3
    for path, expected in whole.items():
        np.testing.assert_array_equal(resumed[path], expected, strict=True, err_msg=str(path))
        np.testing.assert_allclose(moved[path], expected, 1e-3, 1e-3, err_msg=str(path))


def test_a_missing_checkpoint_is_a_usage_error(sac, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        sac["main"](["--resume", "--checkpoint", str(tmp_path / "absent")])
    assert "absent" in capsys.readouterr().err
