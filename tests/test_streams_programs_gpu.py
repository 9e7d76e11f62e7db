"""The tracer on whole programs, whose titles say what it must report."""

import importlib

import pytest
from test_streams_data import kinds

from hazardbook import streams
from hazardbook.gpu import rig

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("library", ["cupy", "torch", "jax"])
def test_each_program_gets_its_answer(library):
    pytest.importorskip(library)
    found = {}
    for title, program in importlib.import_module(f"traces.{library}_programs").PROGRAMS.items():
        try:
            with streams.trace(data=True) as seen:
                program()
        except rig.CouldNotCheck:  # not on this card
            continue
        found[title] = kinds(seen)
    assert found and found == {title: title.partition(":")[0] for title in found}
