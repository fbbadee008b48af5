import io
import itertools
import json
import pickle
import pickletools
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from dump_archives import FLAVOURS, archive, members_of, packed
from torch.utils import model_dump

import scopeir
from scopeir import ScopeIRError
from scopeir.frontends.pytorch.torchscript.inert_pickle import load_inert
from scopeir.reports.dump import model_info
from scopeir.reports.dump.page import render_html
from scopeir.reports.dump.paths import without_folders
from scopeir.reports.dump.terminal import render_text

FOLDERS = [str(Path(__file__).parents[1]), str(Path(torch.__file__).parents[1])]


def by_path(info):
    return {module["path"]: module for module in info["modules"]}


def attributes_of(module):
    return {item["name"]: item["value"] for item in module["attributes"]}


def with_member(name, content, compression=zipfile.ZIP_STORED):
    return packed(members_of(archive("small")) | {name: content}, compression)


@pytest.mark.parametrize("flavour", [name for name in FLAVOURS if name != "beyond-torch"])
def test_model_object_equals_torchs(flavour):
    expected = model_dump.get_model_info(io.BytesIO(archive(flavour)))["model"]
    info = model_info(io.BytesIO(archive(flavour)))
    assert with_sources_spelled_out(info["model"]) == with_sources_spelled_out(expected)
    assert json.loads(json.dumps(info)) == info
    assert not [folder for folder in FOLDERS if folder in json.dumps(info) + render_html(info)]


def with_sources_spelled_out(model):
    """Without the folders of source files, which torch's tool keeps."""
    strings = list(map(without_folders, model["interned_strings"]))

    def spelled_out(code, file, line, source, *ends):
        is_stack_trace = re.match(r".*\(\d+\): ", strings[source])
        return code, strings[file], line, strings[source], None if is_stack_trace else ends

    spans = {name: [spelled_out(*row) for row in rows] for name, rows in model["code_files"].items()}
    rest = model | {"interned_strings": None, "code_files": spans}
    rest["extra_pickles"] = {name: without_folders(text) for name, text in model["extra_pickles"].items()}
    return json.dumps(rest, sort_keys=True)


def test_the_default_title_is_the_name_of_the_file(tmp_path):
    path = tmp_path / "größe model.pt"
    path.write_bytes(archive("small"))
    assert model_info(path)["title"] == model_info(path)["model"]["title"] == "größe model.pt"
    assert model_info(path, title="T")["model"]["title"] == "T"


@pytest.mark.parametrize(
    ("flavour", "count"),
    [("frozen", 1608), ("mobile-frozen", 1608), ("quantized", 112 + 68), ("quantized-frozen", 112 + 68)],
)
@pytest.mark.filterwarnings("ignore")
def test_frozen_and_packed_weights_count_as_parameters(flavour, count, tmp_path):
    (path := tmp_path / "net.pt").write_bytes(archive(flavour))
    example = torch.ones(1, 3, 4, 4) if "quantized" in flavour else torch.ones(2, 16)
    for source in (path, scopeir.load(path, (example,))):
        assert model_info(source)["modules"][0]["total"]["parameters"] == count


def test_storage_ids_with_a_sixth_field_as_in_2019():
    opcodes = list(pickletools.genops(data := members_of(archive("small"))["data.pkl"]))
    ends = [before[2] for before, opcode in itertools.pairwise(opcodes) if opcode[0].name == "BINPERSID"]
    older = b"N".join(data[start:end] for start, end in itertools.pairwise([0, *ends, len(data)]))
    assert len(ends) == 4 and "'cpu', 1024, None)" in repr(load_inert(older))
    info = model_info(with_member("data.pkl", older))
    assert (info["modules"][0]["total"]["parameters"], info["tensor_memory"]) == (1608, {"cpu": 6432})


@pytest.mark.parametrize(
    ("flavour", "size"),
    [
        *((name, 6432) for name in ("small", "twice", "frozen", "mobile", "mobile-frozen")),
        ("partly-frozen", 6432 + 32),
        ("beyond-torch", 6432 + 32 + 8 + 4),
    ],
)
def test_each_storage_counts_once(flavour, size):
    info = model_info(archive(flavour))
    assert info["tensor_memory"] == {"cpu": size}
    assert info["modules"][0]["total"]["tensor_bytes"] == size


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_sizes_add_up_and_both_renderers_work(flavour):
    info = model_info(archive(flavour))
    sizes = info["size_by_kind"]
    assert sum(sizes.values()) == len(archive(flavour))
    assert sizes.get("weights", 0) + sizes.get("constants", 0) == info["tensor_memory"]["cpu"]
    assert "Tensor memory" in render_text(info, None)
    assert "src=" not in render_html(info)


def test_a_shared_module_shows_twice_and_counts_once():
    modules = by_path(model_info(archive("twice")))
    assert [modules[path]["total"]["parameters"] for path in ("", "0", "1")] == [1608] * 3
    assert modules["1.first"]["class"] == "torch.nn.modules.linear.Linear"


def test_attributes_parameters_and_buffers():
    modules = by_path(model_info(archive("attributes")))
    attributes = attributes_of(modules[""])
    assert attributes["holes"] == "[None, float32[3]]"
    assert attributes["table"] == "{'größe': 1.5, 'floor': -inf}"
    kinds = {tensor["name"]: tensor["kind"] for tensor in modules["norm"]["tensors"]}
    assert (kinds["weight"], kinds["running_mean"]) == ("parameter", "buffer")
    assert [tensor["name"] for tensor in modules[""]["tensors"]] == ["holes[1]"]


@pytest.mark.parametrize("flavour", ["quantized", "quantized-frozen"])
def test_packed_tensors_show_their_quantization(flavour):
    tensors = [tensor for module in model_info(archive(flavour))["modules"] for tensor in module["tensors"]]
    schemes = {tuple(t["shape"]): t["quantization"] for t in tensors if t["dtype"] == "qint8"}
    assert schemes[4, 3, 3, 3].startswith("per_tensor_affine(scale=")
    assert schemes[4, 16] == "per_channel_affine(axis=0)"


def test_values_on_which_torchs_tool_raises():
    attributes = attributes_of(model_info(archive("beyond-torch"))["modules"][0])
    assert attributes["colour"].endswith("Colour(1)")
    assert attributes["number"] == "builtins.complex(1.0, 2.0)"


def test_invalid_extra_json_is_reported_and_not_fatal():
    info = model_info(archive("extra-files"))
    files = {file["name"]: file for file in info["extra_files"]}
    assert files["bad.json"]["error"].startswith("invalid JSON")
    assert (files["good.json"]["error"], files["notes.txt"]["text"]) == (None, "hello")
    assert "bad.json: invalid JSON" in render_text(info, None)
    assert (files["good.json"]["text"], files["big.json"]["error"]) == ('{"a": [1]}', None)
    large = model_info(with_member("extra/a.json", b"[" + b"1," * 20_000))["extra_files"][0]
    assert large["error"].startswith("invalid JSON")


@pytest.mark.parametrize("content", [b"\xff\xfe\xfa", b"[" * 10_000, b"[" * 900 + b"]" * 900, b"9" * 5000])
def test_any_broken_extra_json_is_invalid(content):
    info = model_info(with_member("extra/a.json", content))
    assert info["model"]["extra_files_jsons"] == {"archive/extra/a.json": "INVALID JSON"}


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_reads_as_pickle_reads_it(protocol):
    shared = [1, -(2**40), 2**70, 2.5, None, True, "größe"]
    value = {"a": shared, (1, "b"): (shared, (), (1,), (1, 2, 3, 4)), 3: {}}
    assert load_inert(pickle.dumps(value, protocol)) == value


def test_extra_pickles_print_as_in_torch():
    data = with_member("extra/a.pkl", pickle.dumps({"z": list(range(90)), "a": range(3)}, 2))
    expected = model_dump.get_model_info(io.BytesIO(data))["model"]["extra_pickles"]
    assert model_info(data)["model"]["extra_pickles"] == expected


@pytest.mark.parametrize("member", ["data.pkl", "constants.pkl", "extra/a.pkl", "debug"])
def test_no_pickle_is_run(member, tmp_path):
    if member == "debug":
        member = next(name for name in members_of(archive("small")) if name.endswith(".debug_pkl"))
    marker = tmp_path / "made"
    info = model_info(with_member(member, b"cos\nmkdir\n(V%s\ntR." % str(marker).encode()))
    assert info["format"] == "torchscript"
    assert not marker.exists()


def doubled(times):
    return b"N" + b"2\x86" * times


HOSTILE_PICKLES = {
    "empty": (b"", "ends early"),
    "truncated": (b"\x80\x02X\xff\xff\xff\x7fab", "malformed pickle"),
    "unknown opcode": (b"\xff.", "unsupported opcode"),
    "stack underflow": (b"\x86.", "not there"),
    "missing memo": (b"h\x05.", "not there"),
    "cycle": (b"]q\x00h\x00a.", "cyclic"),
    "deep": (b"N" + b"\x85" * 100_000 + b".", "nested more than"),
    "exponential": (doubled(60) + b".", "expands past the limit"),
    "exponential key": (b"}" + doubled(60) + b"Ns.", "key is too complex"),
    "huge integer": (b"\x8b\x00\x10\x00\x00" + b"\x7f" * 4096 + b".", "integer has more than"),
    "huge allocation": (b"\x96" + (2**62).to_bytes(8, "little") + b".", "malformed pickle"),
}


@pytest.mark.parametrize("case", HOSTILE_PICKLES)
def test_a_hostile_pickle_is_refused_by_name(case):
    content, message = HOSTILE_PICKLES[case]
    with pytest.raises(ScopeIRError, match=f"'data.pkl'.*{message}"):
        model_info(with_member("data.pkl", content))


@pytest.mark.parametrize("case", HOSTILE_PICKLES)
def test_a_hostile_extra_pickle_is_not_fatal(case):
    pickles = model_info(with_member("extra/a.pkl", HOSTILE_PICKLES[case][0]))["model"]["extra_pickles"]
    assert pickles.get("archive/extra/a.pkl", "INVALID PICKLE").startswith("INVALID PICKLE")


@pytest.mark.parametrize(
    "opening, closing",
    [(b"", b"\x85"), (b"}K\x01", b"s"), (b"c__torch__\nM\n)\x81", b"b"), (b"ca\nb\n", b"R")],
)
def test_the_deepest_pickle_that_is_accepted_can_be_shown(opening, closing):
    info = model_info(with_member("data.pkl", opening * 198 + b"N" + closing * 198 + b"."))
    assert json.dumps(info, indent=1) and render_text(info, None) and render_html(info)


def test_code_without_its_debug_records_is_still_shown():
    members = members_of(archive("small"))
    info = model_info(packed({k: v for k, v in members.items() if not k.endswith(".debug_pkl")}))
    for name, text in info["code"].items():
        assert [row[0] for row in info["model"]["code_files"][f"archive/{name}"]] == [text]


def test_neither_torch_nor_xdsl_is_imported(tmp_path):
    (tmp_path / "m.pt").write_bytes(archive("quantized"))
    loaded = "{'torch', 'xdsl', 'numpy'} & set(sys.modules)"
    script = f"import sys, scopeir; scopeir.model_info('m.pt'); print({loaded})"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "set()\n", result.stderr
