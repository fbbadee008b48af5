"""The library of C++ classes that the tests of objects need. torch 2.13's wheel for Linux has it; 2.14's has not."""

from pathlib import Path

import pytest
import torch

LIBRARY = Path(torch.__file__).parent / "lib" / "libtorchbind_test.so"


def skip_if_missing():
    if not LIBRARY.exists():
        pytest.skip(f"this torch has no {LIBRARY.name}", allow_module_level=True)
