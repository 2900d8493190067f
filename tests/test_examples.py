import re

from support import ROOT, python

EXAMPLES = ROOT / "docs" / "examples"


def test_cartpole_is_solved(backend):
    output = python(EXAMPLES / "cartpole.py", POLYARRAY_BACKEND=backend).stdout
    assert output.startswith(f"training on {backend}")
    assert float(re.search(r"reloaded on numpy: mean return (\S+)", output)[1]) >= 475
