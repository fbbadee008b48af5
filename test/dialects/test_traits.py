import subprocess
import sys
from pathlib import Path


def test_each_set_of_traits_agrees_with_the_kernels_and_is_needed():
    """In a process of its own, since importing torch's op database freezes its flags."""
    script = Path(__file__).parent.parent / "sweeps" / "traits.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "0 faults; sets that no check needs: none" in done.stdout
