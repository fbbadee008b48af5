"""The same in file format v1, which stores no type names."""

import runpy
from pathlib import Path

_V2 = runpy.run_path(str(Path(__file__).with_name("mixed.py")))
DUMP = {**_V2["DUMP"], "dump_format": "FBS"}
FILE_ONLY = True
build = _V2["build"]
