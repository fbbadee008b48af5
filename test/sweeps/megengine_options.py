"""Record every MegEngine case again under other options of `trace` and `dump`, and check both ways in.

    python test/sweeps/megengine_options.py PYTHON [CASE.py ...]

PYTHON is an interpreter with real MegEngine 1.13. Names are compared under the options that leave a graph
without rewrites; outputs always.
"""

import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

_FIXED = {"symbolic_shape": False}
VARIANTS = {
    "plain": (_FIXED, {"no_change_graph": True, "optimize_for_inference": False, "keep_opr_name": True}),
    "nameless": (_FIXED, {"no_change_graph": True, "optimize_for_inference": False, "keep_opr_name": False}),
    "defaults": ({}, {"optimize_for_inference": True, "keep_opr_name": False, "keep_var_name": 1}),
    "v1": (
        {},
        {"dump_format": "FBS", "optimize_for_inference": True, "keep_opr_name": False, "keep_var_name": 0},
    ),
}
_RECORD_EACH = """
import pathlib, runpy, sys
record = runpy.run_path(sys.argv[1])["record"]
for path in sys.argv[2:]:
    try:
        record(pathlib.Path(path))
    except Exception:
        pass
"""


def write_variants(sources, folder):
    for source in sources:
        for variant, (trace, dump) in VARIANTS.items():
            overrides = f"\nTRACE = {{**globals().get('TRACE', {{}}), **{trace}}}\nTESTCASES = ASSERTS = 0\n"
            overrides += f"DUMP = {{**globals().get('DUMP', {{}}), **{dump}}}\n"
            (folder / f"{source.stem}-{variant}.py").write_text(source.read_text() + overrides)


def faults(case, variant):
    import scopeir

    loaded = scopeir.load(case.file)
    case.assert_runs(loaded)
    stored = {operator["name"] for operator in case.listing}
    if strange := [n.name for n in loaded.nodes() if not {n.name, re.sub(r"\[\d+\]$", "", n.name)} & stored]:
        yield f"the reader has {strange[:2]}"
    if variant in ("plain", "nameless"):
        traced = {node.name for node in case.traced().nodes()}
        if missing := [
            operator["name"] for operator in case.data_operators() if operator["name"] not in traced
        ]:
            yield f"the tracer lacks {missing[:2]}"


def main():
    from megengine_cases import FOLDER, Case

    python, *given = sys.argv[1:]
    warnings.simplefilter("ignore")
    folder, tally = Path(tempfile.mkdtemp(prefix="megengine-options-")), Counter()
    write_variants([Path(path) for path in given] or FOLDER.glob("*.py"), folder)
    sources = sorted(folder.glob("*.py"))
    subprocess.run([python, "-c", _RECORD_EACH, FOLDER.parent / "record.py", *sources], capture_output=True)
    for source in sources:
        outcome, details = "MegEngine cannot record it", []
        if source.with_suffix(".json").exists():
            try:
                details = list(faults(Case(source.stem, folder), source.stem.rpartition("-")[2]))
                outcome = "same outputs, other names" if details else "same"
            except Exception as error:
                outcome, details = "FAILED", [str(error)[:600]]
        tally[outcome] += 1
        if outcome != "same":
            print(source.stem, outcome, *details, sep=": ")
    print(dict(tally), "in", folder)
    sys.exit(tally["FAILED"] > 0)


if __name__ == "__main__":
    main()
