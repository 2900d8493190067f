"""The oldest releases that are allowed are those that are tested, and older ones fail loudly."""

import configparser
import re

import pytest
from support import ROOT, install_plugin, python, run

OLD_JAX = {
    "jax": "from jaxlib import ArrayImpl\n__version__ = '0.4.1'",
    "jaxlib": "class ArrayImpl: pass",
}


def releases(text, operator):
    found = re.findall(rf"([\w-]+){operator}([\d.]+)", text)
    return {name: re.sub(r"(\.0)+$", "", version) for name, version in found}


def test_tox_tests_every_floor_but_that_of_torch():
    setup, tox = configparser.ConfigParser(), configparser.ConfigParser(interpolation=None)
    setup.read(ROOT / "setup.cfg")
    tox.read(ROOT / "tox.ini")
    asked = [setup["options"]["install_requires"], *setup["options.extras_require"].values()]
    floors, pins = releases(" ".join(asked), ">="), releases(tox["testenv:floors"]["deps"], "==")
    assert floors.pop("tensorflow") == floors["tensorflow-cpu"]
    del floors["torch"]
    assert floors.items() <= pins.items()


@pytest.fixture
def old_jax(tmp_path):
    """A release of which the backend can't import what it needs."""
    for name, source in OLD_JAX.items():
        (tmp_path / f"{name}.py").write_text(source)
    install_plugin(tmp_path, "jax", "polyarray_jax:JaxBackend")
    with (tmp_path / "plugin_jax-1.dist-info" / "METADATA").open("a") as metadata:
        metadata.write('Requires-Dist: jaxtyping>=9\nRequires-Dist: jax>=0.6; extra == "jax"\n')
    return tmp_path


def test_every_call_that_meets_the_arrays_of_a_broken_backend_raises(old_jax):
    code = f"""
        import jax, numpy as np, polyarray as pa
        class Mine(jax.ArrayImpl): pass
        class Holder(pa.Module):
            def __init__(self, x): self.x = x
        save = lambda x: pa.save({str(old_jax / "file")!r}, x)
        for call in (save, pa.convert, pa.schema_of, pa.nest.leaves, pa.jit(lambda x: x)):
            for tree in (lambda: jax.ArrayImpl(), lambda: [Mine()], lambda: Holder(Mine())):
                try:
                    print(call(tree()))
                except pa.BackendError as error:
                    print(str(error).partition(":")[0])
        assert pa.convert([np.ones(1), Holder(object())])[0] == 1
    """
    message = "the jax backend is broken (it needs jax>=0.6, and found jax 0.4.1)"
    assert run(code, PYTHONPATH=old_jax).splitlines() == [message] * 15
    assert not (old_jax / "file").exists()


def test_the_report_names_the_release_that_is_needed(old_jax):
    for name in ("tensorflow", "torch"):  # Importing the real ones takes seconds.
        (old_jax / f"{name}.py").write_text("raise ImportError('no library')")
    report = python("-m", "polyarray", PYTHONPATH=old_jax).stdout
    assert "it needs jax>=0.6, and found jax 0.4.1" in report
