#!/bin/sh
# Usage: ensure-postgres.sh PYTHON. Installs PostgreSQL's server programs, unless they are there.
set -eu
# Prints the command to run, and fails, when Ledgerwork finds no usable PostgreSQL.
probe="
import sys
from ledgerwork import LedgerworkError
from ledgerwork.ops.local_database import find_programs
try:
    find_programs()
except LedgerworkError as error:
    sys.exit(str(error))
"
"$1" -c "$probe" 2>/dev/null && exit 0
sh "$(dirname "$0")/apt-install.sh" postgresql || true
exec "$1" -c "$probe"
