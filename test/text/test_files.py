"""Text as people save it, and the pair of text and weights."""

import os
import re
import shutil
from pathlib import Path

import models
import pytest
import safetensors.torch
import torch
from eager import assert_same, through_files
from torch import nn

import scopeir
from scopeir import ScopeIRError
from scopeir.core.dtypes import DTYPES
from scopeir.runtime.values import TORCH_DTYPES


@pytest.fixture(scope="module")
def example():
    model, args, _ = models.two_blocks()
    model.add_module("größe", model._modules.pop("final_block"))
    model.__dict__["final_block"] = model.größe
    return scopeir.from_torch(model, args).run_passes("name-scopes"), model, args


@pytest.fixture
def saved(example, tmp_path):
    example[0].clone().save(tmp_path / "net.mlir")
    return tmp_path / "net.mlir"


VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "tabs": lambda text: text.replace("  ", "\t").encode(),
    "comments": lambda text: ("// größe\n" + text.replace("\n", " // loc(x)\n// %y\n")).encode(),
    "trailing spaces": lambda text: text.replace("\n", " \t\n\n").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "one line": lambda text: text.replace("\n", " ").encode(),
    "reflowed": lambda text: re.sub(r" (loc\(|: |\{model.name|= )|(?<=,) ", r"\n \1", text).encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_reads_the_same_however_it_was_saved(saved, variant):
    text = saved.read_text()
    saved.write_bytes(VARIANTS[variant](text))
    assert str(scopeir.load(saved)) == text


def test_the_outer_module_may_be_left_out(saved):
    lines = saved.read_text().splitlines()
    assert str(scopeir.parse("\n".join(lines[1:-1]))).splitlines()[1:] == lines[1:]


def test_a_moved_pair_loads(example, saved, tmp_path):
    _, model, args = example
    folder = tmp_path / "with space 注意"
    folder.mkdir()
    for name in ("net.mlir", "net.safetensors"):
        shutil.move(tmp_path / name, folder)
    assert_same(scopeir.load(folder / "net.mlir").to_module()(*args), model(*args))
    assert_same(
        safetensors.torch.load_file(folder / "net.safetensors")["image_block1.conv.bias"],
        model.image_block1.conv.bias,
    )


def test_passes_run_without_the_weights(saved):
    saved.with_suffix(".safetensors").unlink()
    program = scopeir.load(saved).run_passes("name-scopes")
    with pytest.raises(ScopeIRError, match=r"(?s)net.safetensors' is missing.*image_block1.conv.weight"):
        program.to_module()
    with pytest.warns(scopeir.ScopeIRWarning, match="without weights"):
        program.save(saved)


def test_mismatched_weights_are_named_one_by_one(example, saved):
    tensors = {name: tensor.clone() for name, tensor in example[1].state_dict().items()}
    del tensors["image_block1.conv.bias"]
    tensors["image_block2.conv.bias"] = torch.zeros(5)
    tensors["image_block2.conv.weight"] = tensors["image_block2.conv.weight"].half()
    safetensors.torch.save_file(tensors, saved.with_suffix(".safetensors"))
    with pytest.raises(ScopeIRError) as caught:
        scopeir.load(saved, weights=saved.with_suffix(".safetensors"))
    for problem in (
        "1.conv.bias' is missing",
        "2.conv.bias' is float32[5]",
        "2.conv.weight' is float16[4, 4, 3, 3]",
    ):
        assert problem in str(caught.value)
    assert "image_block1.conv.weight" not in str(caught.value)


@pytest.mark.parametrize(
    ("size", "message"), [(-4, "'image_block2.conv.weight' is cut off"), (20, "truncated"), (0, "truncated")]
)
def test_truncated_weights(saved, size, message):
    weights = saved.with_suffix(".safetensors")
    weights.write_bytes(weights.read_bytes()[:size])
    with pytest.raises(ScopeIRError, match=message):
        scopeir.load(saved).state_dict()


def with_header(path, edit):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    text = edit(data[8:end].decode()).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[8,24]", "[0,16]"),
        ("[0,8]", "[4,8]"),
        ('"shape":[2],', '"shape":[1],'),
        ('"bias"', '"bias":{"dtype":"F32","shape":[0],"data_offsets":[0,0]},"bias"'),
        (',"weight":{"dtype":"F32","shape":[2,2],"data_offsets":[8,24]}', ""),
    ],
    ids=["overlap", "hole", "long range", "repeated name", "trailing bytes"],
)
def test_what_the_safetensors_format_forbids(tmp_path, old, new):
    linear(2)[0].save(tmp_path / "net.mlir")
    with_header(tmp_path / "net.safetensors", lambda text: text.replace(old, new))
    with pytest.raises(ScopeIRError, match="not a complete safetensors file"):
        scopeir.load(tmp_path / "net.mlir").to_module()


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"])
def test_small_floats_that_the_library_writes(tmp_path, name):
    tensor = torch.arange(6, dtype=torch.uint8).reshape(2, 3).view(getattr(torch, name))
    safetensors.torch.save_file({"w": tensor}, tmp_path / "w.safetensors")
    declaration = f"model.param @w : tensor<2x3x{DTYPES[name].mlir}>"
    (tmp_path / "a.mlir").write_text(
        f'builtin.module attributes {{model.weights = "w.safetensors"}} {{{declaration}}}'
    )
    program = through_files(scopeir.load(tmp_path / "a.mlir"), tmp_path)
    assert_same(program.state_dict()["w"].view(torch.uint8), tensor.view(torch.uint8))


@pytest.mark.parametrize("reference", ["../net.safetensors", "{outside}", "link.safetensors"])
def test_weights_outside_the_folder_are_refused(saved, tmp_path, reference):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "link.safetensors").symlink_to(tmp_path / "net.safetensors")
    reference = reference.format(outside=tmp_path / "net.safetensors")
    (tmp_path / "inner" / "net.mlir").write_text(saved.read_text().replace("net.safetensors", reference))
    with pytest.raises(ScopeIRError, match="outside the folder"):
        scopeir.load(tmp_path / "inner" / "net.mlir")


def linear(size):
    model = nn.Linear(2, size)
    return scopeir.from_torch(model, (torch.ones(2),)), model(torch.ones(2))


def test_every_moment_of_a_save_holds_a_whole_pair(tmp_path, monkeypatch):
    (old, old_result), (new, new_result) = linear(3), linear(4)
    path, seen, replace = tmp_path / "net.mlir", [], os.replace
    old.save(path)
    mapped = scopeir.load(path)

    def replace_and_look(source, target):
        replace(source, target)
        seen.append(scopeir.load(path).to_module()(torch.ones(2)))

    monkeypatch.setattr(os, "replace", replace_and_look)
    new.save(path)
    assert_same(seen, [old_result, new_result, new_result])
    assert_same(mapped.to_module()(torch.ones(2)), old_result)
    assert sorted(os.listdir(tmp_path)) == ["net.mlir", "net.safetensors"]


@pytest.mark.parametrize("failing_step", range(2))
@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_earlier_pair(tmp_path, monkeypatch, failing_step, failure):
    linear(3)[0].save(tmp_path / "net.mlir")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    steps, replace = iter(range(9)), os.replace

    def failing_replace(source, target):
        if next(steps) == failing_step:
            raise failure
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing_replace)
    with pytest.raises((ScopeIRError, KeyboardInterrupt)):
        linear(4)[0].save(tmp_path / "net.mlir")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_saving_over_the_mapped_input(example, saved):
    _, model, args = example
    program = scopeir.load(saved)
    module = program.to_module()
    program.save(saved)
    assert_same(module(*args), model(*args))
    assert_same(scopeir.load(saved).to_module()(*args), model(*args))


def test_every_dtype_layout_and_view_survives(tmp_path):
    model = nn.Identity()
    raw = torch.arange(96, dtype=torch.uint8)
    for name, dtype in TORCH_DTYPES.items():
        if not DTYPES[name].is_quantized:
            model.register_buffer(f"as_{name}", (raw % 2 if dtype is torch.bool else raw.clone()).view(dtype))
    base = torch.randn(2, 3, 4, 5)
    views = {
        "last": base.to(memory_format=torch.channels_last),
        "a": base[0],
        "b": base[:, 1].mT,
        "wide": torch.ones(1).expand(4),
    }
    for name, view in (
        views | {"none": torch.ones(0, 2), "scalar": torch.tensor(1.5), "big": torch.ones(9)[2:4]}
    ).items():
        model.register_buffer(name, view)
    state = through_files(scopeir.from_torch(model, (torch.ones(1),)), tmp_path).state_dict()
    for name, tensor in model.state_dict().items():
        assert (state[name].dtype, state[name].stride()) == (tensor.dtype, tensor.stride())
        assert_same(
            *(each.view(torch.uint8) if name.startswith("as_") else each for each in (state[name], tensor))
        )
    assert state["a"].untyped_storage().data_ptr() == state["b"].untyped_storage().data_ptr()


@pytest.mark.parametrize(
    "sample",
    sorted(Path(__file__).parent.glob("Inputs/version_*/*.mlir")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_files_of_every_released_version_open_whole(sample, tmp_path):
    recorded = safetensors.torch.load_file(sample.with_suffix(".call.safetensors"))
    program = scopeir.load(sample)
    assert str(program) == sample.read_text()
    for form in (
        program,
        through_files(program.clone().run_passes("convert-mge-to-aten,core-aten"), tmp_path),
    ):
        module = form.to_module()
        for call in range(2):
            assert_same(module(recorded["x"].clone()), recorded[f"output{call}"])
    assert [node.name for node in program.nodes()] == [
        node.name for node in program.clone().run_passes("name-scopes").nodes()
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("builtin.module {" * 500, "nest at most 64"),
        ("builtin.module attributes {a = " + "[" * 5000, "nest at most 64"),
        ("model.param @w : tensor<" + "1x" * 65 + "f32>", "at most 64 dimensions"),
        ('model.scope "' + "never closed " * 1000, "closing string"),
        ("builtin.module { func.func @forward() {", "is the file complete"),
    ],
)
def test_limits(text, message):
    with pytest.raises(ScopeIRError, match=message):
        scopeir.parse(text)
