"""Random models through random orders of passes, against eager. Two calls are compared: outputs, inputs and buffers."""

import os
import random
import re
import tempfile
import traceback
import warnings

import torch
from random_programs import Net, generate, inputs

import scopeir

WRITTEN = ["b0", "b1", "bn2.running_mean", "bn2.running_var", "bn.running_mean", "fc.bias"]


def random_partition(seed):
    rng = random.Random(seed)
    return scopeir.Partition(lambda node: rng.random() < 0.7)


def _tolerance(text):
    if any("bf16" in line for line in text.splitlines() if "aten." in line or "autocast" in line):
        return 6e-2
    return 1e-2 if "xf16" in text or "<f16" in text else 2e-4


def observe(module, seed, written, capture):
    seen = {}
    for call in range(2):
        args = inputs(seed, call, (0, 1, 1, 3)[seed % 4] if call and capture == "dynamic" else None)
        torch.manual_seed(call)
        results = module(*args)
        seen |= {f"call {call} output {index}": value.clone() for index, value in enumerate(results)}
        seen |= {f"call {call} input {index}": value.clone() for index, value in enumerate(args)}
        state = module.state_dict()
        seen |= {f"call {call} {name}": state[name].clone() for name in written if name in state}
    return seen


def difference(expected, got, tolerance):
    for key, want in expected.items():
        have = got.get(key)
        if have is None:
            continue
        if (have.dtype, have.shape) != (want.dtype, want.shape):
            return f"{key}: expected {want.dtype}{list(want.shape)}, got {have.dtype}{list(have.shape)}"
        a, b = want.double(), have.double()
        scale = float(a.nan_to_num(0, 0, 0).abs().max()) if a.numel() else 0
        bad = ~torch.isclose(
            b, a, rtol=tolerance, atol=tolerance * max(scale, 1) * want.is_floating_point(), equal_nan=True
        )
        if bad.any():
            examples = f"expected {want[bad][:3].tolist()}, got {have[bad][:3].tolist()}"
            return f"{key}: {int(bad.sum())} of {a.numel()} differ, {examples}"
    return None


def compiled(seed, lines, outputs, passes, capture, backend, folder):
    """The module, and the tolerance for its dtypes."""
    options = {"dynamic_shapes": ({0: "n"}, None, None)} if capture == "dynamic" else {"capture": capture}
    program = scopeir.from_torch(Net(seed, lines, outputs), tuple(inputs(seed, 0)), **options)
    tolerance = _tolerance(str(program))
    for index, step in enumerate(passes):
        if step == "TEXT":
            program.save(path := os.path.join(folder, f"{index}.mlir"))
            before, program = str(program), scopeir.load(path)
            assert str(program).partition("\n")[2] == before.partition("\n")[2], (
                "the text changes when loaded"
            )
        else:
            program.run_passes(random_partition(seed) if step == "PARTITION" else step)
    if backend != "pt2":
        return program.to_module() if backend == "torch" else scopeir.compile(program, backend), tolerance
    scopeir.export(program, path := os.path.join(folder, "a.pt2"), to="pt2")
    return scopeir.load(path).to_module() if seed % 2 else torch.export.load(path).module(), tolerance


def check(seed, lines, outputs, passes, capture, backend="torch"):
    """One of "right", "refused", "wrong", "crashed" and "invalid" (eager fails), and the details."""
    try:
        expected = observe(Net(seed, lines, outputs), seed, WRITTEN, capture)
    except Exception as error:
        return "invalid", str(error)
    try:
        with tempfile.TemporaryDirectory() as folder:
            module, tolerance = compiled(seed, lines, outputs, passes, capture, backend, folder)
            found = difference(expected, observe(module, seed, WRITTEN, capture), tolerance)
    except scopeir.ScopeIRError as error:
        message = error.diagnostics[0].message
        is_ours = re.match("the pass '|the shapes around|the result of .* is declared", message)
        return "crashed" if is_ours else "refused", message[:200]
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return "crashed", f"{error!r:.300} at {os.path.basename(place.filename)}:{place.lineno}"
    return ("wrong", found) if found else ("right", "")


def minimise(seed, lines, outputs, passes, capture, backend, outcome):
    def holds(lines, outputs, passes):
        return check(seed, lines, outputs, passes, capture, backend)[0] == outcome

    for index in reversed(range(len(passes))):
        if holds(lines, outputs, passes[:index] + passes[index + 1 :]):
            passes = passes[:index] + passes[index + 1 :]
    for index, line in enumerate(lines):
        if holds(lines[: index + 1], [line.partition(" ")[0]], passes):
            lines, outputs = lines[: index + 1], [line.partition(" ")[0]]
            break
    for index in reversed(range(len(lines))):
        rest = [name for name in outputs if name != lines[index].partition(" ")[0]] or ["x0"]
        if holds(lines[:index] + lines[index + 1 :], rest, passes):
            lines, outputs = lines[:index] + lines[index + 1 :], rest
    return lines, outputs, passes, capture


def run(seeds, backend="torch", show=False, is_dynamic=False):
    """The seeds of each outcome. `show` prints each finding, minimised. Dynamic: the second call has a new size."""
    found = {"right": [], "refused": [], "wrong": [], "crashed": [], "invalid": []}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for seed in seeds:
            case = generate(seed, deterministic=backend not in ("torch", "pt2"))
            case = (*case[:3], "dynamic") if is_dynamic else case
            outcome, details = check(seed, *case, backend)
            if outcome in ("wrong", "crashed"):
                case = minimise(seed, *case, backend, outcome)
                details = f"{check(seed, *case, backend)[1]} {case}"
            found[outcome].append(seed)
            if show and outcome not in ("right", "invalid"):
                print(outcome.upper(), seed, details, flush=True)
    return found
