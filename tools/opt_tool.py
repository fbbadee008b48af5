"""`opt-tool`: runs passes on a file. From text to text it never imports torch."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from .running import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> int:
        # Imported here, so that Ctrl-C during start-up ends quietly too.
        from ..core.performance import collector_paused
        from .opt_options import check_pass_flags, parse_options
        from .plugins import plugins_loaded

        options = parse_options(sys.argv[1:] if argv is None else argv)
        with collector_paused(), plugins_loaded(options.plugins):
            from .opt_driver import OptDriver

            check_pass_flags(options)
            return OptDriver(options).run()

    return run_command("opt-tool", work)


def script() -> None:
    """The installed command. Freeing a large module op by op would take a tenth of the run, so that is skipped."""
    gc.disable()
    status = main()
    if "torch" in sys.modules:  # It has work to do at exit.
        sys.exit(status)
    with suppress(OSError):
        sys.stderr.flush()
    os._exit(status)
