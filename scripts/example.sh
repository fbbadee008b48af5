#!/usr/bin/env bash
# Sets up, then captures the example model, names its ops, runs the result and compares it with eager PyTorch.
source "$(dirname "$0")/setup.sh" ""

mkdir -p build/example
cd build/example
set -x
scopeir import ../../examples/two_blocks.py:build -o in.mlir
opt-tool --pass=name-scopes in.mlir -o out.mlir
cat out.mlir
python ../../examples/two_blocks.py out.mlir
