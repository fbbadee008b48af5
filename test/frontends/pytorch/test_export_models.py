"""Whole models through the export route, its text and the executor."""

import models
import pytest
import reported
from eager import assert_matches_eager

CASES = [name for name in vars(reported) if name.startswith("case_") and "torchbind" not in name]


@pytest.mark.parametrize("name", CASES)
def test_reported_case_matches_eager(name, tmp_path):
    assert_matches_eager(getattr(reported, name), "name-scopes", folder=tmp_path, capture="export")


@pytest.mark.parametrize("name", models.NARROW)
def test_narrow_model_matches_eager_with_unique_names(name, tmp_path):
    program = assert_matches_eager(
        models.NARROW[name], "name-scopes", folder=tmp_path, calls=1, capture="export"
    )
    nodes = program.nodes()
    assert len({node.name for node in nodes}) == len(nodes)
    assert all(node.source.startswith("transformers/") for node in nodes)
