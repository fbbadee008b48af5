import subprocess
import sys
import warnings
from pathlib import Path

import torch

from scopeir.dialects.aten import traits


def test_each_set_of_traits_agrees_with_the_kernels_and_is_needed():
    """In a process of its own, since importing torch's op database freezes its flags."""
    script = Path(__file__).parent.parent / "sweeps" / "traits.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "0 faults; sets that no check needs: none" in done.stdout


def test_the_dtypes_of_masks():
    """A mask that is all ones takes every element; a list of ones takes the second each time."""
    x, masks = torch.arange(3), []
    for name in ("bool", "uint8", "int32", "int64"):
        with warnings.catch_warnings(action="ignore"):
            masks += [name] * torch.ops.aten.index(x, [torch.ones(3, dtype=getattr(torch, name))]).equal(x)
    assert tuple(masks) == traits.MASK_DTYPES
