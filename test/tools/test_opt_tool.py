import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import models
import pytest
from eager import assert_same

import scopeir
from scopeir.tools.opt_tool import main

OPT_TOOL = str(Path(sys.executable).with_name("opt-tool"))
TEXT = """func.func @forward(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = aten.relu(%x) : tensor<2xf32> loc("act")
  func.return %y : tensor<2xf32>
}
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*argv, text=TEXT):
        Path("in.mlir").write_text(text)
        try:
            status = main([*argv, "in.mlir"])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "argv",
    [
        ["--pass=name-scopes", "--pass=unique-names"],
        ["-p", "propagate-scopes, name-scopes"],
        ["--name-scopes"],
        ["--name-scopes", "--trust", "-freeze-first-call"],
        ["-name-scopes", "-mlir-print-debuginfo", "--mlir-print-local-scope"],
        ["--pass-pipeline=builtin.module(name-scopes{})"],
        ["-pass-pipeline", "builtin.module(func.func(cse), any(name-scopes))", "--verify-each=false"],
        ["--decompose=keep={aten.conv2d,aten.relu}", "--name-scopes", "--o=-", "--verify-roundtrip"],
        ["--name-scopes", "--timing", "--mlir-timing=0", "--split-input-file=false", "--color=false"],
        ["--name-scopes", "--mlir-elide-elementsattrs-if-larger", "8", "--mlir-disable-threading=true"],
        ["--name-scopes", "--split-input-file", "--verify-diagnostics=only-expected"],
    ],
)
def test_spellings_of_a_pass(run, argv):
    status, out, err = run(*argv)
    assert (status, err) == (0, "")
    assert '{model.name = "act.relu"}' in out


def test_text_as_people_type_it(run):
    assert "aten.add.Tensor(%x, 1.0e-05)" in run(text=TEXT.replace("relu(%x)", "add.Tensor(%x, 1e-5)"))[1]
    assert "add its type" in run(text=TEXT.replace("(%x) : tensor<2xf32>", "(%x)"))[2]
    assert run(text=TEXT.replace(" ", "\xa0")) == run()
    assert "colour codes" in run(text=f"\x1b[32m{TEXT}")[2]
    assert "U+201C" in run(text=TEXT.replace('"act"', "\u201cact\u201d"))[2]


def test_dumps_and_timing_go_to_standard_error(run):
    _, out, err = run(
        "-p",
        "propagate-scopes,name-scopes",
        "--mlir-print-ir-after-all",
        "--timing",
        "--mlir-print-op-generic",
    )
    assert err.count("IR Dump After") == 2
    assert "ms  name-scopes" in err
    assert out.startswith('"builtin.module"')


def test_flags_from_a_file(run):
    Path("flags").write_text("-name-scopes -p 'dce, cse'\n--mlir-print-op-generic\n")
    assert run("@flags") == run("--name-scopes", "--print-op-generic")


def test_chosen_dumps(run):
    def headings(*flags):
        return re.findall(r"IR Dump (.*) //-", run("-p", "dce,name-scopes,core-aten", *flags)[2])

    assert headings("--mlir-print-ir-before=dce,core-aten", "--mlir-print-ir-after=core-aten") == [
        *("Before dce", "Before core-aten", "After core-aten")
    ]
    assert headings("--mlir-print-ir-after-all", "--mlir-print-ir-after-change") == ["After name-scopes"]
    assert headings("--mlir-print-ir-before-all", "--mlir-print-ir-tree-dir=dumps") == []
    assert "aten.relu" in Path("dumps/001_before_name-scopes.mlir").read_text()
    assert "did you mean 'dce'" in run("--dce", "--mlir-print-ir-after=dc")[2]
    failed = run("--verify-provenance", "--mlir-print-ir-after-failure", text=TEXT.replace('loc("act")', ""))
    assert "After verify-provenance Failed" in failed[2]
    assert "1 ops after dce" in run("--dce", "--mlir-pass-statistics")[2]


def test_the_short_view_and_its_changes(run):
    text = TEXT.replace("  %y", '  %dead = aten.sin(%x) : tensor<2xf32> loc("idle")\n  %y')
    flags = ("-p", "dce,cse", "--print-short", "--print-ir-after-change", "-o", "out.mlir")
    status, out, err = run(*flags, text=text)
    assert (status, out) == (0, f"{scopeir.load('out.mlir').show()}\n")
    assert err.count("IR Dump") == 1
    assert "sin" in err
    assert "relu" not in err


def test_split_markers(run):
    out = run("--split-input-file=// cut", "--output-split-marker=// next", text=f"{TEXT}// cut\n{TEXT}")[1]
    assert out.split("// next\n") == [run()[1]] * 2


def test_an_error_shows_its_line_and_a_caret(run):
    status, out, err = run(text=TEXT.replace("relu", "rleu"))
    assert (status, out) == (1, "")
    first, line, caret = err.splitlines()
    assert first.startswith("in.mlir:2:8: error: unknown op 'aten.rleu'; did you mean 'aten.relu'")
    assert line[caret.index("^") :].startswith("aten.rleu")


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        (["--pass=name-scope"], 1, "unknown pass 'name-scope'; did you mean 'name-scopes'"),
        (["--pass=name-scopes{depth=1}"], 1, "has no option 'depth'"),
        (["--pass=convert-dtype"], 1, "needs the option 'to': f16 or bf16"),
        (["--pass=name-scopes{"], 1, "expected a pass"),
        (["--name-scope"], 2, "did you mean '--name-scopes'"),
        (["-o", "missing/out.mlir"], 1, "missing/out.mlir: error: cannot write the file"),
    ],
)
def test_mistakes_are_explained(run, argv, status, message):
    found, _, err = run(*argv)
    assert found == status
    assert message in err


def test_verify_diagnostics_fails_on_a_missing_or_an_unexpected_error(run):
    status, _, err = run("--verify-diagnostics", text="// expected-error @+2 {{unknown op}}\n" + TEXT)
    assert status == 1
    assert 'in.mlir:1:4: error: expected error "unknown op" was not produced' in err
    wrong = TEXT.replace("relu", "rleu")
    status, _, err = run("--verify-diagnostics", "--split-input-file", text=f"{TEXT}// -----\n{wrong}")
    assert status == 1
    assert "in.mlir:7:8: error: unexpected error: unknown op" in err
    assert run("--verify-diagnostics", text="// expected-error @+1 {{unknown op}}\n" + wrong)[0] == 1
    assert (
        run("--verify-diagnostics", text="// expected-error-re @+2 {{op 'aten.{{r.*u}}'}}\n" + wrong)[0] == 0
    )


def test_version_and_list(run):
    assert run("--version")[:2] == (0, f"opt-tool {scopeir.__version__}\n")
    assert "name-scopes             Names every op" in run("--list-passes")[1]


def test_weights_follow_the_output_without_torch_being_imported(tmp_path):
    model, args, _ = models.two_blocks()
    scopeir.from_torch(model, args).save(tmp_path / "in.mlir")
    (tmp_path / "größe dir").mkdir()
    output = tmp_path / "größe dir" / "out.mlir"
    code = (
        "import sys; from scopeir.tools.opt_tool import main;"
        "assert main(['--list-passes']) == main(sys.argv[1:]) == 0;"
        "assert not {'torch', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run(
        [sys.executable, "-c", code, "--pass=name-scopes", tmp_path / "in.mlir", "-o", output],
        check=True,
        cwd=tmp_path,
    )
    (tmp_path / "in.safetensors").unlink()
    assert_same(scopeir.load(output).to_module()(*args), model(*args))


def test_a_closed_pipe_ends_quietly():
    read_end, write_end = os.pipe()
    os.close(read_end)
    done = subprocess.run([OPT_TOOL], input=TEXT.encode(), stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (0, b"")


def test_ctrl_c_ends_quietly():
    with subprocess.Popen(
        [OPT_TOOL],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(
            b" " * 1_000_000
        )  # More than a pipe holds, so the tool is reading when this returns.
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        assert (process.wait(), process.stderr.read()) == (130, b"")
