#!/bin/sh
# Usage: ensure-agents.sh FOLDER CLAUDE_CODE_VERSION CODEX_VERSION. Sets up what `make agents` needs.
set -eu
scripts=$(dirname "$0")
need() {
    PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null || sh "$scripts/apt-install.sh" "$2" || {
        echo "\`make agents\` needs $1. Install it with your package manager." >&2
        exit 1
    }
}
need npm npm
need git git
need openssl openssl
need ip iproute2

mkdir -p "$1/bin"
# Each package has its program in a package for this platform, so no install script has to run.
npm install --prefix "$1" --ignore-scripts --no-audit --no-fund --no-package-lock --save-exact --loglevel error \
    "@anthropic-ai/claude-code@$2" "@openai/codex@$3"
cd "$1/bin"
set -- ../node_modules/@anthropic-ai/claude-code-linux-*/claude
ln -sf "$1" claude
ln -sf ../node_modules/@openai/codex/bin/codex.js codex
