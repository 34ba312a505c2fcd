name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

env:
  DEBIAN_FRONTEND: noninteractive

# All build on Debian 12, whose C library is then the oldest that the wheels run on.
jobs:
  sdist-and-x86-64:
    runs-on: ubuntu-latest
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y build-essential git python3-dev python3-venv
      - uses: actions/checkout@v4
      - name: Build the sdist, and the wheel from it
        run: |
          python3 -m venv .venv
          . .venv/bin/activate
          pip install build auditwheel patchelf wheel
          python -m build --outdir build/plain
          cross/repair.sh build/plain/*.whl dist
          mv build/plain/*.tar.gz dist/
      - name: Test the wheel
        run: .venv/bin/pip install "$(echo dist/*.whl)[test]" && .venv/bin/pytest
      - uses: actions/upload-artifact@v4
        with:
          name: sdist-and-x86-64
          path: dist/

  arm:
    runs-on: ubuntu-latest
    container: debian:12
    strategy:
      fail-fast: false
      matrix:
        include:
          - { arch: armv7, debian: armhf }
          - { arch: aarch64, debian: arm64 }
    steps:
      - run: >
          apt-get update && apt-get install -y
          crossbuild-essential-${{ matrix.debian }} git mmdebstrap python3-venv qemu-user
      - uses: actions/checkout@v4
      - run: cross/build.sh ${{ matrix.arch }}
      - run: cross/test.sh ${{ matrix.arch }}
      - if: matrix.arch == 'aarch64'
        run: cross/test.sh aarch64 --cpu cortex-a76 tests/core
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/
