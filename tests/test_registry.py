import asyncio
import pickle
import threading

import numpy as np
import pytest
from support import BACKENDS, FRAMEWORKS, install_plugin, python, run

import polyarray as pa

PLUGIN = """
import numpy as np
from polyarray_numpy import NumpyBackend

class Picky(NumpyBackend):
    name = "fractions"

    def is_array_type(self, cls):
        if cls is not object:
            raise OSError("picky about types")
        return False
"""


def test_numpy_work_imports_no_framework(tmp_path):
    code = f"""
        import sys
        hooks = list(sys.meta_path)
        import numpy as np, polyarray as pa
        assert sys.meta_path == hooks
        for slow in ("safetensors", "array_api_compat", "ml_dtypes", "numpy.random"):
            assert slow not in sys.modules
        assert pa.VariableSchema([], "BFloat16").sample(0).dtype.name == "bfloat16"

        class M(pa.Module):
            def __init__(self):
                self.w, self.other = pa.variable([1.0]), object

        batch = pa.nest.stack([{{"x": np.ones(2), "r": 1.0}}] * 2)
        pa.schema_of(batch).validate(pa.convert(batch))
        pa.array_namespace(batch), pa.available_backends(), pa.jit(abs)(np.ones(1))
        M().save({str(tmp_path / "m")!r}), M.load({str(tmp_path / "m")!r})
        print([name for name in ("jax", "tensorflow", "torch") if name in sys.modules])
    """
    assert run(code) == "[]"


def test_available_backends_are_those_installed():
    assert set(BACKENDS) <= set(pa.available_backends())


def test_a_name_is_read_in_any_case_and_by_its_alias(backend):
    alias = {"tensorflow": "TF", "torch": "PyTorch"}.get(backend, backend.upper())
    found = pa.get_backend(f" {alias}\n")
    assert found.name == backend
    assert pa.get_backend(found) is found is pa.get_backend(backend)


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(pa.BackendError, match="'mxnet'; choose from jax, mlx, numpy, tensorflow"):
        pa.get_backend("mxnet")
    with pytest.raises(pa.BackendError, match="found module"):
        pa.get_backend(np)


def test_a_framework_that_is_not_installed_gives_the_install_command(tmp_path):
    install_plugin(tmp_path, "absent_framework", "nothing:Here")
    code = "import polyarray as pa; print(pa.available_backends()); pa.get_backend()"
    result = python(
        "-c", code, check=False, PYTHONPATH=tmp_path, POLYARRAY_BACKEND="absent_framework"
    )
    assert "absent" not in result.stdout
    assert "POLYARRAY_BACKEND=absent_framework" in result.stderr
    assert "`pip install absent_framework`" in result.stderr


@pytest.mark.parametrize("setting", ["", "  ", " NumPy "])
def test_the_environment_is_read_on_first_need(setting):
    code = f"""
        import os, polyarray as pa
        os.environ["POLYARRAY_BACKEND"] = {setting!r}
        print(pa.get_backend().name)
    """
    assert run(code, POLYARRAY_BACKEND="nonsense") == "numpy"


def test_an_override_beats_the_setting_and_stays_in_its_thread_or_task(backend):
    other = type(pa.get_backend("numpy"))()
    seen = []

    async def task(choice):
        with pa.use_backend(choice):
            await asyncio.sleep(0)
            return pa.get_backend()

    async def both():
        return await asyncio.gather(task(other), task(backend))

    pa.set_backend(backend)
    try:
        with pa.use_backend(other):
            thread = threading.Thread(target=lambda: seen.append(pa.get_backend().name))
            thread.start()
            thread.join()
            assert pa.get_backend() is other
        assert asyncio.run(both()) == [other, pa.get_backend(backend)]
        assert seen == [pa.get_backend().name] == [backend]
    finally:
        pa.set_backend(None)
    assert pa.get_backend().name == "numpy"


def test_a_broken_plugin_harms_no_other_and_shows_its_own_error(tmp_path):
    (tmp_path / "picky.py").write_text(PLUGIN)
    (tmp_path / "crashing.py").write_text("raise OSError('no driver')")
    install_plugin(tmp_path, "decimal", "crashing:Backend")
    install_plugin(tmp_path, "fractions", "picky:Picky")
    code = """
        import decimal, fractions, numpy as np, polyarray as pa
        class Unknown: pass
        assert pa.backend_of([Unknown(), np.ones(1)]).name == "numpy"
        assert pa.nest.stack([1, 2]).tolist() == [1, 2]
        for name in ("decimal", "fractions"):
            try:
                pa.get_backend(name)
            except pa.BackendError as error:
                print(error)
    """
    assert run(code, PYTHONPATH=tmp_path).splitlines() == [
        "the decimal backend is broken: OSError: no driver",
        "the fractions backend is broken: OSError: picky about types",
    ]


def test_a_registered_backend_claims_a_type_that_was_seen_before():
    code = """
        import polyarray as pa
        from polyarray_numpy import NumpyBackend
        class Array: pass
        class Mine(NumpyBackend):
            name = "mine"
            def is_array_type(self, cls): return cls is Array
        before = pa.backend_of(Array()).name
        pa.register_backend(Mine)
        print(before, pa.backend_of(Array()).name, pa.get_backend("MINE").name)
    """
    assert run(code) == "numpy mine mine"


def test_the_report_shows_backends_devices_the_default_and_the_accelerator():
    report = python("-m", "polyarray", POLYARRAY_BACKEND="numpy", POLYARRAY_PURE_PYTHON=1).stdout
    rows = {line.split()[0]: line for line in report.splitlines() if line}
    assert all("cpu:0" in rows[name] for name in BACKENDS)
    assert np.__version__ in rows["numpy"]
    assert rows["default:"] == "default: numpy, because POLYARRAY_BACKEND=numpy"
    assert "POLYARRAY_PURE_PYTHON" in rows["accelerator:"]
    assert FRAMEWORKS or "pip install torch" in rows["torch"] or "cpu:0" in rows["torch"]


@pytest.mark.parametrize(
    ("cls", "base"),
    [
        (pa.NestError, ValueError),
        (pa.SchemaError, ValueError),
        (pa.ConversionError, ValueError),
        (pa.CheckpointError, ValueError),
        (pa.BackendError, RuntimeError),
    ],
)
def test_errors_have_their_bases_and_survive_pickling(cls, base):
    error = pickle.loads(pickle.dumps(cls("why")))
    assert (type(error), str(error)) == (cls, "why")
    assert isinstance(error, base)
    assert isinstance(error, pa.PolyarrayError)
