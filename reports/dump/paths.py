"""A report is made to be shared, so it names no folder of the machine that a model came from."""

import re

_FOLDERS = re.compile(
    r"""(?:^|(?<=["']))(?:/[^\n"']*/(?:site|dist)-packages/|/[^\n"']*/|[A-Za-z]:\\[^\n"']*\\)""", re.MULTILINE
)


def without_folders(text: str) -> str:
    """For paths that start a line or follow a quote. An installed file keeps its path within its package."""
    return _FOLDERS.sub("", text)
