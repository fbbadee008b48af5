import dynamic_cases
import pytest
import torch
from eager import assert_same, through_files

import scopeir

CASES = {name[5:]: case for name, case in vars(dynamic_cases).items() if name.startswith("case_")}
REFUSED = {
    "python_position_a": "forward changes 'filled'",
    "split_fixed_size_pieces": r"dynamic_cases.py:\d+",
}


def run(name, passes, folder):
    model, calls, dynamic_shapes = CASES[name]()
    program = scopeir.from_torch(model, calls[0], dynamic_shapes=dynamic_shapes)
    assert program.capture == "trace"
    module = through_files(program.run_passes(passes), folder).to_module()
    for args in calls:
        with torch.no_grad():
            assert_same(module(*args), model(*args), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("passes", ["verify-shapes", "core-aten"])
@pytest.mark.parametrize("name", [name for name in CASES if name not in REFUSED])
def test_right_at_every_size(name, passes, tmp_path):
    run(name, passes, tmp_path)


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_its_cause(name, tmp_path):
    with pytest.raises(scopeir.ScopeIRError, match=REFUSED[name]):
        run(name, "core-aten", tmp_path)
