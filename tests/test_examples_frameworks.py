import re
import runpy

import numpy as np
import pytest
from support import FRAMEWORKS, ROOT, python

import polyarray as pa

EXAMPLES = ROOT / "docs" / "examples"


@pytest.mark.parametrize("name", ["cartpole.py", "ppo.py", "recurrent_ppo.py"])
def test_a_portable_example_names_no_framework(name):
    code = (EXAMPLES / name).read_text().partition("\n")[2]
    assert not re.search(r"\b(tf|tensorflow|jax|torch)\b", code)


def test_the_mixed_example_lowers_its_cost(capsys):
    assert runpy.run_path(EXAMPLES / "mixed.py")["main"]() == 0
    assert "iteration 40" in capsys.readouterr().out


def test_a_short_run_of_ppo_learns_and_draws_its_curve(tmp_path, framework):
    arguments = ["--iterations", 5, "--goal", 50, "--plot", tmp_path / "curve.png"]
    output = python(EXAMPLES / "ppo.py", *arguments, POLYARRAY_BACKEND=framework).stdout
    assert output.count("mean return") == 5
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_twenty_ppo_updates_agree_on_every_framework():
    ppo = runpy.run_path(EXAMPLES / "ppo.py")
    env, start = ppo["make_env"](), ppo["Agent"](np.random.default_rng(0))
    batch, _ = ppo["collect"](start, env, env.reset(seed=0)[0], np.random.default_rng(0))
    results = []
    for name in FRAMEWORKS:
        with pa.use_backend(name):
            agent = pa.convert(start, device="cpu")  # On a GPU, JAX rounds products to TF32.
            adam = ppo["new_adam"](agent)
        for _ in range(20):
            agent, adam = ppo["update"](agent, adam, batch)
        assert pa.backend_of(agent).name == name
        results.append(agent.get_param_values())
    assert np.abs(results[0] - start.get_param_values()).max() > 0.01
    assert np.ptp(results, axis=0).max() < 1e-4


def test_one_seed_gives_recurrent_ppo_the_same_losses_everywhere():
    losses = []
    for name in FRAMEWORKS:
        # Inductor would take minutes. test_torch_frameworks.py compiles loops with it.
        settings = {
            "POLYARRAY_BACKEND": name,
            "TORCH_COMPILE_DISABLE": 1,
            "PYTHONPATH": str(EXAMPLES),
        }
        output = python(EXAMPLES / "recurrent_ppo.py", "--iterations", 3, check=False, **settings)
        assert "CartPole-v1: mean return" in output.stdout, output.stderr
        losses.append([float(x) for x in re.findall(r"loss (\S+),", output.stdout)])
    assert len(losses[0]) == 3
    assert np.ptp(losses, axis=0).max() < 1e-3
