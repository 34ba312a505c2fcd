#!/usr/bin/env bash
# usage: cross/run.sh armv7|aarch64 [OPTION...] PYTHON_ARGUMENT...
#
# Runs the target's Python under qemu, with the wheel installed.
#   --cpu CPU       as qemu names it, such as cortex-a9 (default: cortex-a15 or cortex-a53)
#   --debian 12|13  whose Python and NumPy to use (default: 12)
#   --root DIR      your own root instead, with Python and NumPy in it
#   --wheel FILE    (default: the newest that fits in dist/)
# Example: cross/run.sh armv7 -m timlcy demo
source "$(dirname "$0")/common.sh"

read_arguments "$@"
prepare "$QEMU=qemu-user"
prepare_tools
if [ -z "$WHEEL" ]; then
  for file in "$PROJECT"/dist/timlcy-*-"$PYTHON_TAG"-*_"$MACHINE".whl; do
    if [ -e "$file" ] && [ "$file" -nt "$WHEEL" ]; then WHEEL=$file; fi
  done
  [ -n "$WHEEL" ] || fail "dist/ has no $PYTHON_TAG wheel for $MACHINE; run cross/build.sh $ARCH first"
fi
"$QEMU" -cpu "$CPU" -L "$ROOT" "$ROOT/usr/bin/python$PYTHON_VERSION" -IS -c '' ||
  fail "$QEMU cannot run $ROOT/usr/bin/python$PYTHON_VERSION on the CPU '$CPU'"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

install_packages() {
  local platforms=({linux,manylinux2014,manylinux_2_{17..50}}_"$MACHINE")
  env -u PYTHONPATH "$TOOLS/pip" install --quiet --root-user-action=ignore \
    --target "$work/site" --only-binary=:all: --python-version "$PYTHON_VERSION" \
    "${platforms[@]/#/--platform=}" "$@" >&2
}

# This script becomes sys.executable, so that child processes are emulated too. The checkout's
# own timlcy/ has no ARM kernels, so the current folder is kept off the path.
{
  echo '#!/usr/bin/env bash'
  printf 'export PYTHONSAFEPATH=1 PYTHONNOUSERSITE=1 PYTHONHOME=%q\n' "$ROOT/usr"
  printf 'exec %q -cpu %q -L %q -0 %q %q "$@"\n' \
    "$(command -v "$QEMU")" "$CPU" "$ROOT" "$work/python" "$ROOT/usr/bin/python$PYTHON_VERSION"
} >"$work/python"
chmod +x "$work/python"
export PYTHONPATH=$work/site

# Vendors' roots seldom have these, and all come as pure Python.
mapfile -t missing < <(
  "$work/python" - <<'PYTHON'
from importlib.util import find_spec

packages = {"pytest": "pytest", "tqdm": "tqdm", "google": "protobuf", "flatbuffers": "flatbuffers"}
for module, package in packages.items():
    if not find_spec(module):
        print(package)
PYTHON
)
[ ${#missing[@]} -eq 0 ] || install_packages "${missing[@]}"
install_packages av
# These are pure Python too, but for an optional part of MarkupSafe that has no 32-bit wheel.
env -u PYTHONPATH "$TOOLS/pip" install --quiet --root-user-action=ignore --target "$work/site" \
  flask waitress >&2
install_packages --no-deps --upgrade "$WHEEL"
"$work/python" "${REST[@]}"
