#!/bin/sh
# Usage: apt-install.sh [OPTION]... PACKAGE. Fails where there is no apt, or no way to become root.
set -eu
command -v apt-get >/dev/null
if [ "$(id -u)" = 0 ]; then as_root=env; else as_root=sudo; fi
command -v $as_root >/dev/null

echo "Running apt-get install $*" >&2
$as_root apt-get update -qq
$as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@"
