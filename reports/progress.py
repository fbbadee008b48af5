"""A bar that follows the ops as they run."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

show_progress: ContextVar[Callable[[int, int], None] | None] = ContextVar("progress", default=None)
"""While there is a bar: to be told how many ops of how many have run."""


@contextmanager
def progress_bar(description: str) -> Iterator[None]:
    """On a terminal only. It vanishes at the end."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=None)
        token = show_progress.set(lambda done, total: bar.update(task, completed=done, total=total))
        try:
            yield
        finally:
            show_progress.reset(token)
