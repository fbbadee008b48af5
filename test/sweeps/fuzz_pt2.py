"""Fuzz the .pt2 reader: every input must give a ScopeIRError, or a program whose text reads back the same.

    nice -n 19 python test/sweeps/fuzz_pt2.py [--seconds 600] [--work FOLDER] [--replay FILE]

Needs atheris. An input chooses a real archive and lists edits to the values of its JSON, those of the JSON inside
it too, so that nearly every input gets past the zip and JSON parsers. A failing input is left in the work folder.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from pt2_files import members_of, packed

_ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 2, 7, 65, 2**31, 2**62, 2**63, -(2**63), 2**64, 10**30, 0.5, 1e308, float("nan")),
    *("", " ", ".", "a.", "..", "forward", "\0", "\n", '"', "\\", "é", "\ud800", "%x", "@1", "²", "x" * 30_000, "NaN"),
    *("k,a.slice(1, None, 0).3,C", "k,a.slice(-1, None, -1).²,C;k,a,b", "Symbol('lambda')"),
    *("L['x'].size()[99]", "L['x'].size()[0] << 9", "torch.ops.aten.new.default", "torch.ops.func.call.default"),
    *("torch.ops.higher_order.with_effects", "torch.ops.higher_order.auto_functionalized", "torch.sym_ite"),
    *("Pow(Integer(9), Integer(9))", [], [[]]),
    *({}, {"as_int": 2**63 - 1}, {"as_none": True}, {"as_ints": []}, {"as_string": "float32"}),
    *({"as_string_to_argument": {}}, {"as_operator": "torch.ops.aten.add.Tensor"}, {"as_float": "Infinity"}),
]  # fmt: skip
_INNER_JSON = ("in_spec", "out_spec")


def write_seeds(folder):
    import exported_cases
    import torch
    from pt2_files import saved
    from torch.testing._internal.torchbind_impls import init_torchbind_implementations

    class Queued(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.queue = torch.classes._TorchScriptTesting._TensorQueue(torch.ones(1))

        def forward(self, x):
            torch.ops._TorchScriptTesting.queue_push(self.queue, x.sin())
            return self.queue.pop().reshape(-1)

    init_torchbind_implementations()
    programs = [exported_cases.exported(case) for case in exported_cases.CASES]
    programs.append(torch.export.export(Queued(), (torch.ones(2, 2),)))
    for number, program in enumerate([*programs, *(each.run_decompositions({}) for each in programs)]):
        (folder / f"{number:02}.pt2").write_bytes(saved(program))


def places_in(value, path=()):
    """The path of every value. Provenance is most of a file, and one short entry of it is enough."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        if key not in ("torch_fn", "requires_grad", "is_hop_single_tensor_return"):
            yield (*path, key)
            yield from places_in(item, (*path, key))


def at(value, path):
    for key in path:
        value = value[key]
    return value


class Seed:
    def __init__(self, content):
        members = members_of(content)
        self.binary = {name: data for name, data in members.items() if isinstance(data, bytes)}
        documents = {name: data for name, data in members.items() if name not in self.binary}
        self.nested = [path for path in places_in(documents) if path[-1] in _INNER_JSON]
        for *path, key in self.nested:
            at(documents, path)[key] = json.loads(at(documents, path)[key])
        self.text = json.dumps(documents)
        self.places = list(places_in(documents))


class Editor:
    def __init__(self, seeds):
        self.seeds = seeds
        self.by_key = {}
        for seed in seeds:
            documents = json.loads(seed.text)
            for path in seed.places:
                key = (
                    next(step for step in reversed(path) if isinstance(step, str)),
                    isinstance(path[-1], int),
                )
                self.by_key.setdefault(key, {})[json.dumps(at(documents, path))] = None
        self.by_key = {key: list(values) for key, values in self.by_key.items()}

    def archive(self, data):
        """One byte for the seed; then for each edit, two for the place, one for the action and two for a value."""
        seed = self.seeds[data[0] % len(self.seeds)]
        documents, damage = json.loads(seed.text), []
        for start in range(1, len(data) - 4, 5):
            place, action, choice = (
                int.from_bytes(data[start + a : start + b]) for a, b in ((0, 2), (2, 3), (3, 5))
            )
            if action == 255:
                damage.append((place, choice))
                continue
            try:
                self._edit(documents, seed.places[place % len(seed.places)], action % 8, choice)
            except (LookupError, TypeError, AttributeError):  # An earlier edit took the place away.
                continue
        for *path, key in seed.nested:
            try:
                at(documents, path)[key] = json.dumps(at(documents, path)[key])
            except (LookupError, TypeError):
                continue
        content = bytearray(packed(seed.binary | documents))
        for place, choice in damage:  # From the end, where the directory is.
            content[-1 - place % len(content)] = choice % 256
        return bytes(content)

    def _edit(self, documents, path, action, choice):
        holder, key = at(documents, path[:-1]), path[-1]
        if action == 0:
            del holder[key]
        elif action == 1:
            holder[key] = json.loads(json.dumps(_ODD_VALUES[choice % len(_ODD_VALUES)]))
        elif action == 2 and isinstance(holder, list):
            holder.insert(choice % len(holder), json.loads(json.dumps(holder[key])))
        elif action == 3 and isinstance(holder[key], str):
            text, cut = holder[key], choice % (len(holder[key]) + 1)
            holder[key] = text[:cut] + ",;.()@'\"9_"[choice % 10] + text[cut + choice % 3 :]
        elif action == 3 and isinstance(holder[key], int):
            holder[key] += choice % 9 - 4
        else:  # A value that some real archive has in such a place.
            peers = self.by_key[
                next(step for step in reversed(path) if isinstance(step, str)), isinstance(key, int)
            ]
            holder[key] = json.loads(peers[choice % len(peers)])


def checker(work):
    import scopeir
    from scopeir.api.loading import load_document
    from scopeir.dialects.model.state import required_weights

    editor = Editor([Seed(path.read_bytes()) for path in sorted((work / "archives").iterdir())])
    warnings.simplefilter("ignore")

    def try_input(data):
        try:
            document = load_document(editor.archive(data or b"\0"), "fuzzed.pt2")
        except scopeir.ScopeIRError as error:
            str(error).encode()
            return
        text = str(scopeir.Program(document).run_passes("name-scopes"))
        assert str(scopeir.parse(text.encode().decode())) == text
        try:
            for weight in required_weights(document, allow_missing=True).values():
                assert weight.fits_storage() and len(weight.storage.read()) == weight.storage.size
        except scopeir.ScopeIRError:
            return

    return try_input


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--replay", type=Path, help="run one failing input again")
    parser.add_argument("--seeds-only", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    work = options.work or Path(tempfile.mkdtemp(prefix="fuzz-pt2-"))
    if options.seeds_only:
        (work / "archives").mkdir(parents=True)
        write_seeds(work / "archives")
        return
    if not (work / "archives").exists():  # Another process writes them, so that torch stays out of this one.
        subprocess.run([sys.executable, __file__, "--seeds-only", "--work", str(work)], check=True)
    if options.replay:
        checker(work)(options.replay.read_bytes())
        return

    import atheris

    (work / "corpus").mkdir(exist_ok=True)
    generator = random.Random(0)
    for number in range(200):
        (work / "corpus" / f"seed-{number}").write_bytes(generator.randbytes(6))
    with atheris.instrument_imports(include=["scopeir.frontends", "scopeir.core.archive"]):
        import scopeir.frontends.pytorch.archives  # noqa: F401
    limits = [
        f"-max_total_time={options.seconds}",
        "-timeout=60",
        "-rss_limit_mb=1500",
        "-max_len=21",
        "-len_control=0",
    ]
    atheris.Setup([sys.argv[0], *limits, f"-artifact_prefix={work}/", str(work / "corpus")], checker(work))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
