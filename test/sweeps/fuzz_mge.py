"""Fuzz the .mge reader: every input must give a ScopeIRError, or a program that is valid, prints and lowers.

    python test/sweeps/fuzz_mge.py [--seconds 600] [--work FOLDER]

Needs atheris. The recorded cases are the seeds. A failing input is left in the work folder.
"""

import argparse
import random
import shutil
import struct
import sys
import tempfile
from pathlib import Path

_SEEDS = Path(__file__).parents[1] / "frontends" / "megengine"
_WORDS = (
    *range(10),
    16,
    255,
    2**16,
    2**31 - 1,
    2**31,
    2**32 - 2,
    2**32 - 1,
    0x7F800000,
    0x7FC00000,
    0x3F800000,
)


def small_words(data):
    """The places of the numbers that are likely sizes, modes and indices."""
    return [
        4 * index
        for index, (word,) in enumerate(struct.iter_unpack("<I", data[: len(data) & ~3]))
        if word < 256
    ]


def mutated(data, rng):
    """Changes a few numbers in place. Moving bytes about would break every offset, and fail at once."""
    data, small = bytearray(data), small_words(data) or [0]
    for _ in range(rng.randint(1, 3)):
        place = rng.choice(small) if rng.random() < 0.7 else rng.randrange(len(data) + 1)
        word = rng.choice(_WORDS) if rng.random() < 0.7 else rng.randrange(100)
        size = min(rng.choice((1, 4, 4)), len(data) - place)
        data[place : place + size] = struct.pack("<I", word)[:size]
    return bytes(data)


def check(data):
    """Whether the input was accepted. Raises for any other outcome than a good program or a refusal."""
    import scopeir
    from scopeir.dialects.validity import check_module
    from scopeir.frontends.megengine.reader import read_mge
    from scopeir.passes.infrastructure.manager import run_passes
    from scopeir.text.printer import print_module

    try:
        document = read_mge(data, "fuzz.mge")
    except scopeir.ScopeIRError:
        return False
    check_module(document.module)
    text = print_module(document.module)
    assert str(scopeir.parse(text)) == text
    run_passes(document, "convert-mge-to-aten")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    work = options.work or Path(tempfile.mkdtemp(prefix="fuzz-mge-"))
    (work / "corpus").mkdir(parents=True, exist_ok=True)
    for seed in _SEEDS.glob("*/*.mge"):
        shutil.copy(seed, work / "corpus")

    import atheris

    with atheris.instrument_imports(include=["scopeir.frontends", "scopeir.dialects.mge", "scopeir.passes"]):
        import scopeir.frontends.megengine.reader
        import scopeir.passes.convert_mge_to_aten.conversion  # noqa: F401

    def mutate(data, max_size, seed):
        rng = random.Random(seed)
        return atheris.Mutate(data, max_size) if rng.random() < 0.1 else mutated(data, rng)[:max_size]

    limits = [f"-max_total_time={options.seconds}", "-timeout=30", "-rss_limit_mb=2048", "-max_len=40000"]
    atheris.Setup(
        [sys.argv[0], str(work / "corpus"), f"-artifact_prefix={work}/", *limits],
        lambda data: check(data) and None,
        custom_mutator=mutate,
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
