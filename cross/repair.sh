#!/usr/bin/env bash
# usage: cross/repair.sh WHEEL FOLDER [AUDITWHEEL_ARGUMENT...]
#
# Writes the wheel into FOLDER with libgomp and its licence inside it, and prints its path.
# Needs auditwheel, patchelf and wheel, all from PyPI.
source "$(dirname "$0")/common.sh"

[ $# -ge 2 ] || { print_help >&2 && fail "give a wheel and a folder"; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

auditwheel repair "${@:3}" --wheel-dir "$work" "$1" 2>"$work/log" ||
  fail "libgomp could not be bundled:"$'\n'"$(cat "$work/log")"
wheel unpack --dest "$work/tree" "$work"/*.whl >/dev/null
info=$(echo "$work"/tree/*/*.dist-info)
cp "$CROSS/LICENSE.libgomp" "$info/licenses/"
sed -i -e 's/^License-Expression: .*/& AND GPL-3.0-or-later WITH GCC-exception-3.1/' \
  -e 's/^License-File: LICENSE$/&\nLicense-File: LICENSE.libgomp/' "$info/METADATA"
# A 32-bit Raspberry Pi OS reports aarch64 on a 64-bit kernel, so pyproject.toml's markers would
# have pip compile Pillow and PyYAML there. The wheel's own tag says that it is for 32 bits.
[[ $1 != *armv7l.whl ]] || sed -i '/^Requires-Dist: .*platform_machine not in .armv7l/d' "$info/METADATA"
mkdir -p "$work/whole" "$2"
wheel pack --dest-dir "$work/whole" "$work"/tree/* >/dev/null

name=$(basename "$work"/whole/*.whl)
mv "$work/whole/$name" "$2/"
echo "$2/$name"
