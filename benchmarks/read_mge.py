"""Reading a .mge file, and lowering it, take time in proportion to the file.

python benchmarks/read_mge.py
"""

from collections.abc import Callable

from measure import cpu_seconds
from megengine_files import ADD, RELU, Stored, constant, elemwise, graph_input, write_mge

from scopeir.frontends.megengine.reader import read_mge
from scopeir.passes.infrastructure.manager import run_passes

SIZES = (10_000, 100_000)


def layers(count: int) -> list[Stored]:
    """A chain with a weight for every second operator."""
    operators = [graph_input("x", 2, 4)]
    for layer in range(count // 3):
        last = len(operators) - 1
        operators += [
            constant([layer, 1, 2, 3], f"net.{layer}.bias"),
            elemwise(ADD, last, last + 1, name=f"net.{layer}.ADD"),
            elemwise(RELU, last + 2, name=f"net.{layer}.RELU"),
        ]
    return operators


def clashing_names(count: int) -> list[Stored]:
    operators = layers(count)
    for operator in operators:
        operator.name = "net.bias" if operator.tensor else "net.RELU"
    return operators


def one_wide_concat(count: int) -> list[Stored]:
    """No operator has a name."""
    parts = [elemwise(RELU, 0) for _ in range(count)]
    return [graph_input("x", 2), *parts, Stored("Concat", list(range(1, count + 1)), tag=2)]


def long_shape_subgraph(count: int) -> list[Stored]:
    """Each reshape takes its size from the end of an ever longer computation."""
    operators = [graph_input("x", 4), constant([4], dtype="int32"), Stored("Identity", [0])]
    for _ in range(count // 2):
        last = len(operators) - 1
        operators += [elemwise(RELU, last - 1), Stored("Reshape", [last, last + 1], tag=54)]
    return operators


def measure(make: Callable[[int], list[Stored]], count: int) -> tuple[int, float, float]:
    data = write_mge(make(count))
    reading = cpu_seconds(lambda: read_mge(data, "bench.mge"), repeats=2)
    lowering = cpu_seconds(
        lambda document: run_passes(document, "convert-mge-to-aten"),
        lambda: read_mge(data, "bench.mge"),
        repeats=1,
    )
    return len(data), reading, lowering


def main() -> None:
    print(f"From {SIZES[0]:,} to {SIZES[1]:,} operators")
    for make in (layers, clashing_names, one_wide_concat, long_shape_subgraph):
        small, large = (measure(make, count) for count in SIZES)
        size, reading, lowering = (b / a for a, b in zip(small, large))
        ratios = f"file {size:4.1f}x  reading {reading:4.1f}x  lowering {lowering:4.1f}x"
        print(f"{make.__name__:20} {ratios}  ({SIZES[1] / large[1]:,.0f} operators read a second)")


if __name__ == "__main__":
    main()
