# ruff: noqa: F821
import os
import sys
import tempfile

import lit.formats

config.name = "scopeir"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = os.path.dirname(__file__)
config.test_exec_root = tempfile.mkdtemp(prefix="scopeir-lit-")
config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
config.environment["OMP_NUM_THREADS"] = "1"

# Custom form, to generic form, and back.
config.substitutions.append(("%roundtrip", "opt-tool --print-op-generic %s | opt-tool"))
