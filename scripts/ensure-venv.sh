#!/bin/sh
# Usage: ensure-venv.sh PYTHON FOLDER. Makes the virtual environment, unless it is there.
set -eu
[ -x "$2/bin/pip" ] && exit 0

if ! "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Ledgerwork needs Python 3.11 or later. Name one with: make PYTHON=python3.12 ..." >&2
    exit 1
fi
# Debian ships the venv module's installer as a package of its own.
"$1" -c 'import ensurepip' 2>/dev/null || sh "$(dirname "$0")/apt-install.sh" python3-venv || {
    echo "Python cannot make virtual environments. Run: sudo apt-get install python3-venv" >&2
    exit 1
}
"$1" -m venv "$2"
