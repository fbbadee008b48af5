"""Runs programs on ONNX Runtime, once the checker has passed their files."""

import copy

import onnx
import torch
from eager import assert_same

import scopeir

TOLERANCES = {"rtol": 1e-4, "atol": 1e-4}


def checked_runner(program, **options):
    runner = scopeir.compile(program, "onnxruntime", **options)
    onnx.checker.check_model(runner.path, full_check=True)
    return runner


def exported(program, folder, **options):
    """The checked file, as a ModelProto."""
    scopeir.export(program, folder / "net.onnx", **options)
    onnx.checker.check_model(folder / "net.onnx", full_check=True)
    return onnx.load(folder / "net.onnx")


@torch.no_grad()
def assert_onnx_matches(model, calls, dynamic_shapes=None, tolerances=TOLERANCES, **options):
    """Captures the first call, and makes all of them in order. Outputs and written inputs must be eager's."""
    program = scopeir.from_torch(model, calls[0], dynamic_shapes=dynamic_shapes)
    runner = checked_runner(program, **options)
    for args in calls:
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        assert_same(runner(*ours), model(*theirs), **tolerances)
        assert_same(*([x for x in given if torch.is_tensor(x)] for given in (ours, theirs)), **tolerances)
    return runner
