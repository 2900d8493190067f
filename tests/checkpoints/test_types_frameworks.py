from support import ROOT, python


def test_a_type_checker_sees_what_load_gives(tmp_path):
    (tmp_path / "user.py").write_text("""
from typing import Any, assert_type
import polyarray as pa

class Net(pa.Module): ...

assert_type(pa.load("f", like=Net(), rename={"a": None}, partial=True), Net)
assert_type(pa.load("f", like={"a": [Net()]}, rename=str.lower), dict[str, list[Net]])
assert_type(Net.load("f"), Net)
assert_type(pa.load("f"), Any)
""")
    options = [
        "--config-file",
        ROOT / "setup.cfg",
        "--cache-dir",
        tmp_path,
        "--follow-imports=silent",
    ]
    python("-m", "mypy", *options, tmp_path / "user.py")
