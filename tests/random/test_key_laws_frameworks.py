"""The laws of keys pass the example plugin, and fail a backend whose generator has a fault."""

import os
from pathlib import Path

from support import ROOT, python

SCRIPT = """
import sys

import faulty_generators
import polyarray as pa
from polyarray.testing import BackendContract

for name, law in zip(sys.argv[1::2], sys.argv[2::2]):
    pa.register_backend(type(name, (getattr(faulty_generators, name),), {"name": "mine"}))
    try:
        getattr(type("Laws", (BackendContract,), {"backend_name": "mine"})(), law)()
        print("passed")
    except AssertionError:
        print("failed")
"""
FAULTS = {
    "ShiftsTheSignIn": "test_a_key_gives_the_same_stream_as_on_numpy",
    "DrawsOnTheCpu": "test_a_draw_is_on_the_device_of_its_key",
    "BakesTheKeyIn": "test_a_compiled_draw_follows_its_key",
    "SharesTheFirstKey": "test_mapped_keys_each_give_their_own_stream",
}


def test_each_fault_is_caught_by_a_law_that_a_sound_backend_keeps():
    cases = [*FAULTS.items(), *[("Sound", law) for law in FAULTS.values()]]
    paths = [Path(__file__).parent, ROOT / "docs" / "examples" / "strict_backend"]
    arguments = [word for case in cases for word in case]
    result = python("-c", SCRIPT, *arguments, PYTHONPATH=os.pathsep.join(map(str, paths)))
    assert result.stdout.split() == ["failed"] * len(FAULTS) + ["passed"] * len(FAULTS)
