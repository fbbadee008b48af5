"""What the benchmarks share: CPU-time measurement on one thread, and the test suite's models."""

import gc
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parent.parent / "test" / "support"))


class ProcessCost(NamedTuple):
    seconds: float
    megabytes: float


def cpu_seconds(work: Callable[..., Any], setup: Callable[[], Any] | None = None, repeats: int = 3) -> float:
    """The best of several runs. `work` is given what `setup` returns, which is not timed."""
    best = float("inf")
    for _ in range(repeats):
        arguments = () if setup is None else (setup(),)
        gc.collect()
        start = time.process_time()
        work(*arguments)
        best = min(best, time.process_time() - start)
    return best


def in_turns(*sides: Callable[[], float], rounds: int) -> list[float]:
    """The median of each side's measurements, taken in turns so that a slow spell of the machine hits them alike."""
    measured = [[side() for side in sides] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*measured, strict=True)]


def process_seconds(command: Sequence[str | Path]) -> Callable[[], float]:
    """A side for `in_turns`: one run of a whole process."""
    return lambda: process_cost(command, repeats=1).seconds


def tool(name: str) -> str:
    return str(Path(sys.executable).with_name(name))


# A child starts with its parent's peak memory, so a small process launches the command.
_LAUNCHER = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)"
)


def process_cost(command: Sequence[str | Path], repeats: int = 3) -> ProcessCost:
    """The CPU time and peak memory of a whole process, the best of several runs."""
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    return min(ProcessCost(*map(float, subprocess.check_output(launch).split())) for _ in range(repeats))
