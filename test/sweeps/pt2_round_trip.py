"""A .pt2 file must give the very program that its ExportedProgram gives, line for line.

    python test/sweeps/pt2_round_trip.py [--every N] [--models-only | --database-only] [NAME ...]

Covers one sample of each entry of PyTorch's OpInfo and ModuleInfo databases, and the narrow models in plain,
strict, dynamic and decomposed form; those are also written back and run by torch. What torch itself cannot
export or save is skipped.
"""

import argparse
import collections
import difflib
import logging
import sys
import tempfile
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import models
import torch
from eager import assert_same
from pt2_files import saved

import scopeir
from scopeir.api.program import document_of
from scopeir.backends.pt2.writer import write_pt2


def compare(export, path, then=lambda program: None):
    try:
        exported = export()
        path.write_bytes(saved(exported))
    except Exception:
        return "skipped", ""
    try:
        expected = str(scopeir.from_torch(exported)).splitlines()[1:]
    except scopeir.ScopeIRError as error:
        return "refused as an ExportedProgram", str(error)
    try:
        program = scopeir.load(path)
        then(program)
    except Exception as error:
        return "FAILED", f"{type(error).__name__}: {error}"
    lines = list(difflib.unified_diff(expected, str(program).splitlines()[1:], n=0, lineterm=""))
    return ("DIFFERENT", "\n".join(lines[2:8])) if lines else ("same", "")


def model_trials(path):
    for name, build in models.NARROW.items():
        model, args, kwargs = build()
        other = [torch.cat([each] * 3) for each in args], {k: torch.cat([v] * 3) for k, v in kwargs.items()}

        def dynamic(model=model, other=other):
            shapes = [{0: torch.export.Dim.DYNAMIC}] * (len(other[0]) + len(other[1]))
            return torch.export.export(model, tuple(other[0]), other[1], dynamic_shapes=shapes)

        def run(program, model=model, args=args, kwargs=kwargs):
            expected = model(*args, **kwargs)
            assert_same(program.to_module()(*args, **kwargs), expected)
            write_pt2(document_of(program), path.with_name("written.pt2"))
            assert_same(torch.export.load(path.with_name("written.pt2")).module()(*args, **kwargs), expected)

        call = model, args, kwargs
        yield f"{name} strict", compare(lambda call=call: torch.export.export(*call, strict=True), path)
        yield f"{name} dynamic", compare(dynamic, path, run)
        yield (
            f"{name} core",
            compare(lambda call=call: torch.export.export(*call).run_decompositions(), path, run),
        )


def database_trials(path, names, every):
    from op_database_cases import entries

    for name, cases in list(entries().items())[::every]:
        for case in cases(1, None) if not names or name in names else ():

            def export(case=case):
                model, inputs = case.make()
                return torch.export.export(model, tuple(inputs))

            yield f"{name} {case.variant}", compare(export, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--models-only", action="store_true")
    parser.add_argument("--database-only", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.pt2"
        groups = [] if options.database_only or options.names else [model_trials(path)]
        groups += [] if options.models_only else [database_trials(path, options.names, options.every)]
        for group in groups:
            for label, (outcome, detail) in group:
                counts[outcome] += 1
                if detail:
                    print(f"{label}: {outcome}\n{detail[:1000]}", flush=True)
    print(dict(counts))
    sys.exit(1 if counts["FAILED"] or counts["DIFFERENT"] else 0)


if __name__ == "__main__":
    main()
