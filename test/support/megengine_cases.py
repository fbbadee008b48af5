"""Models recorded with MegEngine 1.13 by test/frontends/megengine/record.py."""

import json
import re
from pathlib import Path

import numpy as np
import torch

import scopeir
import scopeir.frontends.megengine as mge

FOLDER = Path(__file__).parent.parent / "frontends" / "megengine" / "cases"
NAMES = sorted(path.stem for path in FOLDER.glob("*.py"))


def ported(source):
    """A model's source with `megengine` replaced in its imports."""
    return re.sub(r"^(import|from) megengine\b", rf"\1 {mge.__name__}", source, flags=re.MULTILINE)


class Case:
    def __init__(self, name, folder=FOLDER):
        self.file = folder / f"{name}.mge"
        self.listing = json.loads(self.file.with_suffix(".json").read_text())
        self.source = {"__name__": name}
        exec(compile(ported(self.file.with_suffix(".py").read_text()), f"{name}.py", "exec"), self.source)
        self.options = self.source.get("DUMP", {})
        with np.load(self.file.with_suffix(".npz")) as arrays:
            self.inputs = [arrays[key] for key in arrays if key.startswith("in")]
            self.outputs = [arrays[key] for key in arrays if key.startswith("out")]
        self.own_names = self.source.get("INPUT_NAMES", [None] * len(self.inputs))
        defaults = [name or f"arg_{position}" for position, name in enumerate(self.own_names)]
        self.input_names = self.options.get("arg_names", defaults)

    def build(self):
        model, arrays = self.source["build"]()
        return model, [mge.Tensor(array, name=name) for array, name in zip(arrays, self.own_names)]

    def traced(self):
        keep_opr_name = self.options.get("keep_opr_name", True)
        return scopeir.from_megengine(*self.build(), self.options.get("arg_names"), keep_opr_name)

    def data_operators(self):
        """The recorded operators that depend on the values of the inputs, and so are in no shape subgraph."""
        varying, found = set(), []
        for operator in self.listing:
            is_input = operator["type"] == "Host2DeviceCopy"
            if is_input or (operator["type"] != "GetVarShape" and not varying.isdisjoint(operator["inputs"])):
                varying.update(operator["outputs"])
                found += [] if is_input else [operator]
        return found

    def assert_outputs(self, results, is_calibrated_here=False):
        """Int8 is exact. Calibrating again gives the same integers, but a scale's last bit may differ."""
        results = results if isinstance(results, tuple | list) else [results]
        is_int8 = self.file.stem.startswith("quant")
        tolerance = {"rtol": 3e-7 * is_calibrated_here, "atol": 0} if is_int8 else {"rtol": 0, "atol": 1e-4}
        for found, recorded in zip(results, self.outputs, strict=True):
            found = np.atleast_1d(found.numpy())
            np.testing.assert_allclose(found, recorded, strict=True, **tolerance)

    def assert_runs(self, program):
        feeds = {name: torch.from_numpy(array) for name, array in zip(self.input_names, self.inputs)}
        self.assert_outputs(program.to_module()(**feeds), is_calibrated_here=program.capture == "megengine")
