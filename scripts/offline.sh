#!/bin/sh
# Usage: offline.sh COMMAND... Runs the command in a network namespace that has only loopback, and with none of the
# caller's variables, so that no real key is within reach and no request can leave the machine.
set -eu
up='PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
set -- env -i PATH="$PATH" HOME="$HOME" LANG=C.UTF-8 "$@"
if [ "$(id -u)" = 0 ]; then
    exec unshare --net sh -c "$up" sh "$@"
fi
exec unshare --map-current-user --keep-caps --net sh -c "$up" sh setpriv --inh-caps=-all --ambient-caps=-all "$@"
