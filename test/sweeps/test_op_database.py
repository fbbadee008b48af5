import subprocess
import sys
import zlib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_seeded_sample_matches_eager():
    """Each commit has a sample of its own. It runs in a new process, since the databases freeze torch's flags."""
    commit = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True).stdout
    command = [
        str(Path(__file__).with_name("op_database.py")),
        "--pick",
        "20",
        "--seed",
        str(zlib.crc32(commit)),
    ]
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert done.returncode == 0, f"python {' '.join(command)}\n{done.stdout}{done.stderr[-2000:]}"
    assert "| trace | inference |" in done.stdout
