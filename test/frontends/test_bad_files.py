"""Each file that holds no program we can read gets one message: what it is, and what to do."""

import copy
import gzip
import io
import pickle
import tarfile
import zipfile

import exported_cases
import numpy as np
import pytest
import torch
from pt2_files import MODEL, WEIGHTS, members_of, packed, saved
from torch import nn

import scopeir


@pytest.fixture(scope="module")
def content():
    shapes = ({0: torch.export.Dim("batch")},)
    return saved(torch.export.export(nn.Linear(3, 2), (torch.ones(4, 3),), dynamic_shapes=shapes))


@pytest.fixture
def message(tmp_path):
    def message_for(data):
        (tmp_path / "model").write_bytes(data)
        with pytest.raises(scopeir.ScopeIRError) as caught:
            scopeir.load(tmp_path / "model").to_module()
        assert str(caught.value).startswith(f"{tmp_path / 'model'}: error: ")
        return str(caught.value)

    return message_for


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def tar(buffer):
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pt2"))


def zip_of_a_model(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("net.pt2", b"")


STATE = {"weight": torch.ones(2)}
FOREIGN = {
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\r\noid sha256:4d7a\r\nsize 5\r\n",
    "ONNX model.*from_torch": b"\x08\x09\x12\x07pytorch\x1a\x062.13.0:\x10\n\x0e",
    "ONNX model": b"\x08\x07:\x10\n\x0e",
    "state_dict.*no graph.*from_torch": written(lambda file: torch.save(STATE, file)),
    "state_dict": written(lambda file: torch.save(STATE, file, _use_new_zipfile_serialization=False)),
    "a pickle; unpickling can run code": pickle.dumps({"a": 1}),
    "safetensors file": b'\x02\0\0\0\0\0\0\0{"a":1}',
    "MLIR bytecode.*mlir-opt": b"ML\xefR\x0dMLIR20\0",
    "NumPy .npz": written(lambda file: np.savez(file, x=np.ones(2))),
    "NumPy array": written(lambda file: np.save(file, np.ones(2))),
    "compressed file.*unpack": gzip.compress(b"x"),
    "tar archive.*unpack": written(tar),
    "neither a .pt2 nor.*load 'net.pt2'": written(zip_of_a_model),
    "GGUF": b"GGUF\x03\0\0\0",
    "TensorFlow Lite": b"\x1c\0\0\0TFL3\0\0",
    "web page": b"\n<!DOCTYPE html><title>404</title>",
}


@pytest.mark.parametrize("expected", FOREIGN)
def test_foreign_files(expected, tmp_path):
    (tmp_path / "model.pt2").write_bytes(FOREIGN[expected])
    with pytest.raises(scopeir.ScopeIRError, match=f"(?s)model.pt2: error: this is .*{expected}"):
        scopeir.load(tmp_path / "model.pt2")


def test_text_that_spells_a_magic_number_is_text(tmp_path):
    (tmp_path / "a.mlir").write_text("//  TFL3 é\nfunc.func @forward() { func.return }")
    assert scopeir.load(tmp_path / "a.mlir").nodes() == []


def test_truncated_and_corrupt_archives(content, message):
    for length in (4, 40, len(content) // 2, len(content) - 1):
        assert "truncated or corrupt" in message(content[:length])
    assert "truncated or corrupt" in message(content.replace(b'"nodes"', b'"modes"'))
    weight = members_of(content)["data/weights/weight_0"]
    assert "truncated or corrupt" in message(content.replace(weight, weight[::-1]))


def changed(content, member, path, value):
    """The archive with one value replaced; `...` deletes it."""
    members = copy.deepcopy(members_of(content))
    *steps, last = [member, *(int(step) if step.isdigit() else step for step in path.split())]
    holder = members
    for step in steps:
        holder = holder[step]
    if value is ...:
        del holder[last]
    else:
        holder[last] = value
    return packed(members)


GRAPH = "graph_module graph"
SIZE = f"{GRAPH} tensor_values input sizes 0 as_expr expr_str"
OUTPUT = "graph_module signature output_specs 0"
CALL = "graph_module module_call_graph 0 signature"


@pytest.mark.parametrize(
    ("member", "path", "value", "expected"),
    [
        (MODEL, "schema_version major", 9, "schema version 9.20, newer than the 8.x"),
        (MODEL, "opset_version aten", 11, "version 11 of the ATen operators"),
        ("archive_version", "", b"1", "version '1', newer than this scopeir reads"),
        ("byteorder", "", b"big", "big-endian"),
        (MODEL, "", ..., "no exported program"),
        (MODEL, "", b"[" * 100_000, "nested too deeply"),
        (WEIGHTS, "config weight use_pickle", True, "is a pickle that holds the tensor 'weight'"),
        (WEIGHTS, "config weight path_name", "../../../outside", "has no member"),
        (WEIGHTS, "config weight tensor_meta storage_offset", {"as_int": 1}, "too few for 'weight'"),
        (WEIGHTS, "config weight tensor_meta dtype", 8, "too few for 'weight'"),
        (WEIGHTS, "config weight tensor_meta dtype", 4, "stored as tensor<2x3xi32>"),
        (WEIGHTS, "config bias", ..., "reads 'bias', which the archive does not hold"),
        (MODEL, f"{GRAPH} nodes 0 target", "os.system", "'os.system', which is not an operator"),
        (MODEL, f"{GRAPH} nodes 0 inputs 0 arg as_tensor name", "y", "corrupt ('y' is missing)"),
        (MODEL, f"{GRAPH} nodes 0 inputs 0 arg", {"as_int": 1}, "expects Tensor for 'input'"),
        (MODEL, f"{GRAPH} tensor_values input sizes", [{"as_int": 1}] * 65, "more than 64 dimensions"),
        (MODEL, f"{GRAPH} tensor_values input layout", 1, "sparse_coo tensors are not supported"),
        (MODEL, f"{GRAPH} outputs", [], "corrupt"),
        (MODEL, SIZE, "print('evaluated')", "cannot read the size"),
        (MODEL, SIZE, "Float('nan')", "a size is no integer"),
        (MODEL, OUTPUT, {"other_mutation": {}}, "unknown kind of output 'other_mutation'"),
        (MODEL, OUTPUT, {"buffer_mutation": {}}, "'buffer_name' is missing"),
        (MODEL, f"{CALL} out_spec", "[1, null]", "corrupt"),
    ],
)
def test_faults_inside_an_archive(content, message, member, path, value, expected):
    assert expected in message(changed(content, member, path, value))


def test_a_written_view_cannot_have_a_negative_size(message):
    model, args = exported_cases.CustomWrites(), (torch.ones(3, 4), torch.ones(4))
    members = members_of(saved(torch.export.export(model, args).run_decompositions({})))
    arguments = [each for node in members[MODEL]["graph_module"]["graph"]["nodes"] for each in node["inputs"]]
    next(each for each in arguments if each["name"].endswith("_size"))["arg"]["as_ints"][0] = -3
    assert "cannot have the size -3" in message(packed(members))


def test_a_graph_cannot_be_used_twice(content, message):
    def graph(inputs, nodes):
        metas = dict.fromkeys(inputs, meta)
        return {
            "inputs": [tensor(name) for name in inputs],
            "nodes": nodes,
            "outputs": [],
            "tensor_values": metas,
        }

    def inlined(*arguments):
        inputs = [{"name": "", "arg": each} for each in (arguments[0], {"as_none": True}, *arguments[1:])]
        return {
            "target": "torch.ops.higher_order.invoke_subgraph",
            "inputs": inputs,
            "outputs": [],
            "metadata": {},
        }

    def tensor(name):
        return {"as_tensor": {"name": name}}

    members = members_of(content)
    outer = members[MODEL]["graph_module"]["graph"]
    meta = outer["tensor_values"]["input"]
    twice = graph(["body"], [inlined(tensor("body"))] * 2)
    outer["nodes"].append(inlined({"as_graph": {"graph": twice}}, {"as_graph": {"graph": graph([], [])}}))
    assert "passed on as a value" in message(packed(members))


def test_a_later_minor_version_is_read_until_it_uses_something_new(content, message, tmp_path):
    later = changed(content, MODEL, "schema_version minor", 99)
    (tmp_path / "later.pt2").write_bytes(later)
    assert len(scopeir.load(tmp_path / "later.pt2").nodes()) == 1
    assert "8.99 is newer" in message(changed(later, MODEL, f"{GRAPH} nodes 0 inputs 0 arg", {"as_new": 1}))


def test_older_layouts_and_other_contents(content, message):
    members = members_of(content)
    without_model = {name: data for name, data in members.items() if name != MODEL}
    without_config = {name: data for name, data in members.items() if name != WEIGHTS}
    assert "torch 2.8" in message(packed(without_config | {"data/weights/model.pt": b""}))
    assert "torch 2.7" in message(packed({"serialized_exported_program.json": {}}))
    assert "AOTInductor" in message(packed(without_model | {"data/aotinductor/model/a.so": b""}))
    assert "'a', 'b'" in message(packed(without_model | {"models/a.json": {}, "models/b.json": {}}))


def test_nothing_in_an_archive_is_run(content, tmp_path):
    marker = tmp_path / "marker"

    class Touches:
        def __reduce__(self):
            return open, (str(marker), "w")

    members = members_of(content)
    members["data/sample_inputs/model.pt"] = pickle.dumps(Touches())
    members[MODEL]["guards_code"] = [f"open({str(marker)!r}, 'w')"]
    (tmp_path / "model.pt2").write_bytes(packed(members))
    with pytest.raises(scopeir.ScopeIRError, match="cannot check"):
        scopeir.load(tmp_path / "model.pt2")
    members[MODEL]["guards_code"] = []
    (tmp_path / "model.pt2").write_bytes(packed(members))
    assert scopeir.load(tmp_path / "model.pt2").to_module()(torch.ones(5, 3)).shape == (5, 2)
    assert not marker.exists()
