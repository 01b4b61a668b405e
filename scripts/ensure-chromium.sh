#!/bin/sh
# Usage: ensure-chromium.sh. Installs Chromium for the console's browser test, unless one is on the PATH.
set -eu
found() {
    for name in chromium chromium-browser google-chrome; do command -v $name >/dev/null && return 0; done
    return 1
}
found && exit 0
sh "$(dirname "$0")/apt-install.sh" --no-install-recommends chromium || true
found && exit 0
echo "The console's test needs Chromium on the PATH. Install it with your package manager." >&2
exit 1
