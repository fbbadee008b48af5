"""The schema table and its parser, against torch."""

import runpy
from pathlib import Path

import pytest
import torch

from scopeir.dialects.aten.schema import REQUIRED
from scopeir.runtime.operators import op_class_of
from scopeir.runtime.torch_private import aten_operators

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "generate_aten_table.py"))


def test_the_table_is_what_its_generator_writes():
    stored, generated = GENERATOR["TABLE"].read_text().splitlines(), GENERATOR["table_text"]().splitlines()
    if stored[0] != generated[0]:
        pytest.skip("the table was generated from another version of torch")
    assert stored == generated


def test_every_schema_is_parsed_as_torch_parses_it():
    for operator in aten_operators():
        ours, theirs = op_class_of(operator).schema, operator._schema
        assert len(ours.results) == len(theirs.returns)
        for found, wanted in zip(ours.arguments, theirs.arguments, strict=True):
            assert (found.name, found.is_keyword_only, found.is_written) == (
                wanted.name,
                wanted.kwarg_only,
                wanted.is_write,
            )
            assert found.is_optional == isinstance(wanted.type, torch.OptionalType)
            assert (found.default is not REQUIRED) == wanted.has_default_value()
            if wanted.has_default_value() and found.base not in ("ScalarType", "MemoryFormat", "Layout"):
                default = list(found.default) if isinstance(found.default, tuple) else found.default
                assert repr(default) == repr(wanted.default_value), ours.text
