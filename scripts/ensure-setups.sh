#!/bin/sh
# Usage: ensure-setups.sh FOLDER. Puts the programs of `make setups` in that folder, as far as this machine allows.
# A program that cannot be had is no error here: the set-up that needs it is reported as not run.
set -u
scripts=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1" && cd "$1" || exit 1

# Installing either package would start a service, so it is only unpacked. Its libraries are installed.
unpack() {
    [ -x "debian/$2" ] && return
    command -v apt-get >/dev/null || return
    apt-cache show "$1" >/dev/null 2>&1 || sh "$scripts/apt-install.sh" ca-certificates # for its update of the lists
    for library in $(apt-cache depends "$1" | awk '$1 == "Depends:" && $2 ~ /^lib/ && $2 !~ /^libjs/ { print $2 }'); do
        dpkg -s "$library" >/dev/null 2>&1 || sh "$scripts/apt-install.sh" "$library"
    done
    apt-get download -qq "$1" && dpkg-deb --extract "$1"_*.deb debian && rm "$1"_*.deb
}

from_conda_forge() {
    [ -x "$1/bin/$2" ] && return
    micromamba create --quiet --yes --prefix "$PWD/$1" --override-channels --channel conda-forge "$1"
}

unpack pgbouncer usr/sbin/pgbouncer
unpack prometheus usr/bin/promtool
from_conda_forge postgresql postgres
from_conda_forge docker-compose docker-compose
exit 0
