# ruff: noqa: F821
"""All that lit needs to run the .mlir files of this folder."""

import tempfile

import lit.formats

config.name = "examples"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_exec_root = tempfile.mkdtemp(prefix="scopeir-lit-")
