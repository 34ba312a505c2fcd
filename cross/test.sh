#!/usr/bin/env bash
# usage: cross/test.sh armv7|aarch64 [OPTION...] [PYTEST_ARGUMENT...]
#
# Runs the tests that are marked arm, and not slow, on the wheel under qemu.
#   --cpu CPU       as qemu names it, such as cortex-a9 (default: cortex-a15 or cortex-a53)
#   --debian 12|13  whose Python and NumPy to use (default: 12)
#   --root DIR      your own root instead, with Python and NumPy in it
#   --wheel FILE    (default: the newest that fits in dist/)
# Paths of tests are relative to the checkout. `-m 'not slow'` runs the other tests too.
source "$(dirname "$0")/common.sh"

read_arguments "$@"
options=(--cpu "$CPU" --debian "$DEBIAN")
[ -z "$ROOT" ] || options+=(--root "$(realpath -m "$ROOT")")
[ -z "$WHEEL" ] || options+=(--wheel "$(realpath -m "$WHEEL")")
cd "$PROJECT"
# Python 3.10 puts the current folder on the path whatever the environment says.
start='import sys
sys.path = [folder for folder in sys.path if folder]
import pytest
sys.exit(pytest.main())'
exec "$CROSS/run.sh" "$ARCH" "${options[@]}" -c "$start" \
  -m 'arm and not slow' -p no:cacheprovider "${REST[@]}"
