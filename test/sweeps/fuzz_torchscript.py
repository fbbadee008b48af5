"""Fuzz the TorchScript metadata reader: every input must give a report or a ScopeIRError.

    python test/sweeps/fuzz_torchscript.py [--seconds 600] [--work FOLDER]

Needs atheris. An input's first byte says which member of a small archive the rest replaces, or that it is
the whole file. A failing input is left in the work folder.
"""

import argparse
import io
import json
import pickle
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

_CODE = "code/__torch__.py"
_TARGETS = [None, "data.pkl", "constants.pkl", f"{_CODE}.debug_pkl", _CODE, "bytecode.pkl", "extra/a.json"]
_BASE = {
    "version": b"3\n",
    "data.pkl": b"\x80\x02c__torch__\nM\n)\x81}b.",
    "constants.pkl": b"\x80\x02).",
    _CODE: b"class M(Module):\n" + b"  pass\n" * 50,
}


def write_seeds(corpus):
    sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
    from dump_archives import FLAVOURS, archive, members_of, packed

    seeds = [b"\0" + archive("frozen"), b"\0" + packed(_BASE, zipfile.ZIP_DEFLATED)]
    for flavour in FLAVOURS:
        for name, content in members_of(archive(flavour)).items():
            for index, target in enumerate(_TARGETS):
                if name == target or (target and Path(target).suffix == Path(name).suffix != ".pkl"):
                    seeds.append(bytes([index]) + content)
    value = {"a": [1, 2.5, None, b"b", {3}, frozenset([4]), 1 << 70], (1, 2): Path("p")}
    seeds += [bytes([index]) + pickle.dumps(value, protocol) for protocol in (0, 2, 5) for index in (1, 5)]
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)


def as_archive(data):
    target = _TARGETS[data[0] % len(_TARGETS)] if data else None
    if target is None:
        return data[1:]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as opened:
        for name, content in (_BASE | {target: data[1:]}).items():
            opened.writestr(f"archive/{name}", content)
    return buffer.getvalue()


def fuzz(work, seconds):
    import atheris

    with atheris.instrument_imports(include=["scopeir"]):
        from scopeir import ScopeIRError
        from scopeir.reports.dump import model_info
        from scopeir.reports.dump.page import render_html
        from scopeir.reports.dump.terminal import render_text

    def try_input(data):
        try:
            info = model_info(as_archive(data))
        except ScopeIRError:
            return
        json.dumps(info)
        render_text(info, None)
        render_html(info)

    limits = [f"-max_total_time={seconds}", "-timeout=60", "-rss_limit_mb=1500", "-max_len=8192"]
    atheris.Setup([sys.argv[0], *limits, f"-artifact_prefix={work}/", str(work / "corpus")], try_input)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--seeds-only", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    work = options.work or Path(tempfile.mkdtemp(prefix="fuzz-torchscript-"))
    (work / "corpus").mkdir(parents=True, exist_ok=True)
    if options.seeds_only:
        write_seeds(work / "corpus")
        return
    # Another process writes the seeds, so that torch stays out of the memory limit.
    subprocess.run([sys.executable, __file__, "--seeds-only", "--work", str(work)], check=True)
    fuzz(work, options.seconds)


if __name__ == "__main__":
    main()
