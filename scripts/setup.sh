# Sourced by the other scripts: makes .venv, installs scopeir into it with the extras in $1, and activates it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"

stamp=".venv/installed${1:-}"
if ! cat pyproject.toml constraints.txt | cmp --silent - "$stamp"; then
    echo "Installing scopeir${1:-} into .venv"
    python -m pip install --quiet --constraint constraints.txt --editable ".${1:-}"
    # pip leaves an editable install uncompiled, which would slow the start of the commands.
    python -m compileall -q -x '\.venv|/test/|/build/' . >/dev/null
    cat pyproject.toml constraints.txt >"$stamp"
fi
