import subprocess
import sys
from pathlib import Path


def test_a_seeded_sample_matches_eager():
    """In a process of its own, since importing the databases freezes the flags of torch.backends."""
    script = Path(__file__).with_name("op_database.py")
    done = subprocess.run([sys.executable, script, "--pick", "20"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert "| trace | inference |" in done.stdout
