"""The contracts and the clean-up passes at one size and at ten times that, on programs where each has most to do."""

import argparse

from measure import cpu_seconds

import scopeir
from scopeir.api.program import document_of
from scopeir.passes.infrastructure.manager import run_passes

T = "tensor<2x2xf32>"


def _program(lines: list[str], input_attributes: str = "") -> scopeir.Program:
    """Each line defines `%v<i+1>` from `%v<i>`, in a layer of its own."""
    scopes = "".join(f'model.scope "l{i}" = "net.Layer"\n' for i in range(len(lines)))
    body = "".join(
        f'{op.format(v=f"%v{i}", new=f"%v{i + 1}", i=i)} : {T} loc("l{i}")\n'
        for i, line in enumerate(lines)
        for op in line.split("; ")
    )
    head = f"func.func @forward(%v0: {T} {input_attributes}) -> {T} {{\n"
    return scopeir.parse(f"{scopes}{head}{body}func.return %v{len(lines)} : {T}\n}}")


def _repeated(line: str, count: int, input_attributes: str = "") -> scopeir.Program:
    return _program([line] * (count // len(line.split("; "))), input_attributes)


def _batch_norms(count: int) -> scopeir.Program:
    program = scopeir.parse(
        "func.func @forward(%v0: {T}) -> {T} {{\n%w = aten.eye(2) : {T}\n%s = aten.ones([2]) : tensor<2xf32>\n"
        "{body}func.return %v{last} : {T}\n}}".format(
            T=T,
            last=count // 2,
            body="".join(
                f"%a{i} = aten.linear(%v{i}, %w) : {T}\n"
                f"%v{i + 1} = aten.batch_norm(%a{i}, %s, %s, %s, %s, false, 0.1, 0.1, false) : {T}\n"
                for i in range(count // 2)
            ),
        )
    )
    return program.run_passes("fold-constants")


CASES = {
    "dce": lambda n: _repeated("%d{i} = aten.cos({v}); {new} = aten.sin({v})", n),
    "cse": lambda n: _repeated("%d{i} = aten.cos(%v0); {new} = aten.add.Tensor({v}, %d{i})", n),
    "fold-views": lambda n: _program(
        ["{new} = aten.view({v}, [2, 2]); %c{i} = aten.clone({v}); %d{i} = aten.t({v})"] * (n // 6)
        + ["{new} = aten.t({v})"] * (n // 2)
    ),
    "fold-constants": lambda n: _program(
        ["{new} = aten.eye(2)", *["{new} = aten.sin({v})"] * n, "{new} = aten.add.Tensor({v}, %v0)"]
    ),
    "fuse-batch-norm": _batch_norms,
    "make-contiguous": lambda n: _repeated(
        "%t{i} = aten.t({v}); {new} = aten.view(%t{i}, [2, 2])", n, "{model.dim_order = array<i64: 1, 0>}"
    ),
    **{
        f"verify-{name}": lambda n: _repeated("{new} = aten.sin({v})", n)
        for name in ("functional", "core-aten", "provenance", "shapes")
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=10_000)
    small = parser.parse_args().ops
    print(f"| pass | {small} ops | {10 * small} ops | ratio |\n|---|---|---|---|")
    for name, make in CASES.items():
        seconds = [
            cpu_seconds(
                lambda document, name=name: run_passes(document, name),
                document_of(make(count)).clone,
                repeats,
            )
            for count, repeats in ((small, 2), (10 * small, 1))
        ]
        print(
            f"| {name} | {seconds[0]:.2f} s | {seconds[1]:.2f} s | {seconds[1] / seconds[0]:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
