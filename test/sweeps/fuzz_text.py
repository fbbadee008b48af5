"""Fuzz the text reader or the pipeline parser: every input must give a result or a ScopeIRError.

    python test/sweeps/fuzz_text.py {text,pipeline} [--seconds 600] [--work FOLDER]

Needs atheris. A text that reads must also print as a fixed point and survive the passes that need no torch.
Each kind of failure prints a line that starts with FAILED, and leaves its input in the work folder.
"""

import argparse
import random
import re
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["scopeir"]):
    from scopeir import ScopeIRError, parse
    from scopeir.core.files import decode_text
    from scopeir.passes.infrastructure.pipeline import parse_pipeline
    from scopeir.passes.infrastructure.registry import own_passes
    from scopeir.text.printer import print_module

    PASSES = own_passes()

TOKEN = re.compile(r'tensor<\w*>|"[^"\n]*"|[%@#!-]?[\w.]+|\s+|.', re.DOTALL)
TORCH_FREE = (
    "name-scopes",
    "functionalize",
    "cse",
    "fold-views",
    "dce",
    "verify-core-aten",
    "verify-provenance",
)


def try_text(data):
    try:
        program = parse(decode_text(data, "input"), allow_unregistered=True)
    except ScopeIRError:
        return
    for generic in (False, True):
        text = print_module(program.module, generic)
        assert print_module(parse(text, allow_unregistered=True).module, generic) == text
    for name in TORCH_FREE:
        try:
            program.run_passes(name)
        except ScopeIRError as error:
            if error.__cause__ is not None or "left invalid IR" in str(error):
                raise


def try_pipeline(data):
    try:
        parse_pipeline(data.decode(errors="surrogateescape"))
    except ScopeIRError:
        return


def reporting_each_kind(attempt, work):
    """Goes on after a failure, so that one run finds them all."""
    kinds = set()

    def guarded(data):
        try:
            attempt(data)
        except Exception as error:
            cause = error.__cause__ or error
            place = traceback.extract_tb(cause.__traceback__)[-1]
            kind = (type(cause), place.filename, place.lineno, re.sub(r"\W|\d|'.*", "", str(cause))[:30])
            if kind not in kinds:
                kinds.add(kind)
                (path := work / f"failure-{len(kinds)}").write_bytes(data)
                print(f"FAILED {path}: {place.filename}:{place.lineno}: {error!s:.300}", flush=True)

    return guarded


def token_mutator(seeds):
    """Most changes of single bytes end at the lexer, so swap whole tokens and lines too."""
    lines = sorted({line for seed in seeds for line in seed.splitlines(keepends=True)})
    tokens = sorted(
        {token for seed in seeds for token in TOKEN.findall(seed)} | {"-1", "0", str(2**63), "?", "[]"}
    )
    alike = {}
    for token in tokens:
        alike.setdefault(shape_of(token), []).append(token)

    def mutate(data, max_size, seed):
        chance = random.Random(seed)
        text = data.decode(errors="replace")
        if chance.random() < 0.2 or not text:
            return atheris.Mutate(data, max_size)
        by_line = chance.random() < 0.25
        parts = text.splitlines(keepends=True) if by_line else TOKEN.findall(text)
        at = chance.choice(
            [index for index, part in enumerate(parts) if len(part) > 1 or part.isalnum()] or [0]
        )
        similar = lines if by_line else alike.get(shape_of(parts[at]), tokens)
        own = [part for part in parts if shape_of(part) == shape_of(parts[at])]
        parts[at] = chance.choice(
            ["", chance.choice(tokens), *chance.choices(similar, k=4), *chance.choices(own, k=3)]
        )
        return "".join(parts).encode()[:max_size]

    return mutate


def shape_of(token):
    return token[:5] if token.startswith(("aten.", "tenso", "model")) else re.sub(r"[-\d]", "0", token[0])


def text_seeds():
    for path in Path(__file__).parents[1].rglob("*.mlir"):
        for part in path.read_text().split("// -----"):
            part = re.sub(r"(?m)^\s*//.*\n", "", part)
            try:
                yield from (part, print_module(parse(part, allow_unregistered=True).module, generic=True))
            except ScopeIRError:
                yield part


def pipeline_seeds():
    yield from (",".join(PASSES), "builtin.module(functionalize{remove-views=true}, dce{})")
    yield from ('decompose{keep=aten.linear,"aten.conv2d"}', 'extract{scope="a \\" b" call=1}')


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=("text", "pipeline"))
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    work = options.work or Path(tempfile.mkdtemp(prefix="fuzz-"))
    (work / "corpus").mkdir(parents=True, exist_ok=True)
    seeds, attempt = (text_seeds, try_text) if options.target == "text" else (pipeline_seeds, try_pipeline)
    seeds = list(seeds())
    for number, seed in enumerate(seeds):
        (work / "corpus" / f"seed-{number}").write_text(seed)
    caps = [f"-max_total_time={options.seconds}", "-timeout=20", "-rss_limit_mb=1500", "-max_len=4000"]
    atheris.Setup(
        [sys.argv[0], str(work / "corpus"), f"-artifact_prefix={work}/", *caps],
        reporting_each_kind(attempt, work),
        custom_mutator=token_mutator(seeds),
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
