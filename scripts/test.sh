#!/usr/bin/env bash
# Sets up, then runs every check and every everyday test.
source "$(dirname "$0")/setup.sh" "[dev]"

ruff check .
ruff format --check .
lint-imports
pyright
lit --succinct --verbose test examples
pytest --quiet --numprocesses auto --dist worksteal
