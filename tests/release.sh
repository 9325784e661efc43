#!/usr/bin/env bash
# `./dev release [DIRECTORY]`: install wattsift[local] as users do, from a wheel of the working tree and from the git URL of
# the last commit, and run `demo --check` with each. DIRECTORY keeps the wheel and the two environments.
# PYTHON names another interpreter.
set -euo pipefail
checkout="$PWD"
if [ $# -gt 0 ]; then
  mkdir "$1"
  work="$(realpath "$1")"
else
  work="$(mktemp -d)"
  trap 'rm -rf "$work"' EXIT
fi
unset PYTHONPATH

check() {
  local venv="$work/$1"
  echo "Installing $2"
  uv venv --quiet --python "${PYTHON:-$checkout/.venv/bin/python}" "$venv"
  uv pip install --quiet --python "$venv" "$2"
  cd "$(mktemp -d "$work/empty-XXX")"
  "$venv/bin/python" -c 'import importlib.util as u, sys; sys.exit(u.find_spec("torch") and "torch was installed.")'
  # With no other PATH, the system's Java and Redis can't stand in for those of the extra.
  PATH="$venv/bin" wattsift demo --check | tail -n 1
}

uv build --quiet --out-dir "$work/dist"
check wheel "$(echo "$work"/dist/*.whl)[local]"
check git "wattsift[local] @ git+file://$checkout"
