name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: dtolnay/rust-toolchain@stable
        with:
          components: clippy, rustfmt
      - name: Make room for PyTorch, JAX and TensorFlow
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Let the Ray tests have a network namespace of their own
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  oldest:
    name: oldest Python, Rust and NumPy
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - name: Read the oldest versions that the metadata allows
        id: oldest
        run: |
          sed -n 's/^requires-python = ">=\(.*\)"$/python=\1/p' pyproject.toml >> "$GITHUB_OUTPUT"
          sed -n 's/^rust-version = "\(.*\)"$/rust=\1/p' Cargo.toml >> "$GITHUB_OUTPUT"
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ steps.oldest.outputs.python }}
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: ${{ steps.oldest.outputs.rust }}
      - name: Let the Ray tests have a network namespace of their own
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: cargo test --locked
      - run: make test-oldest

  platforms:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [cross, test-free-threaded]
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
      - run: make ${{ matrix.target }}

  wheels:
    name: wheels for Linux and macOS
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
      - run: make wheels
      - uses: actions/upload-artifact@v7
        with:
          name: wheels
          path: wheelhouse
          if-no-files-found: error

  windows-wheel:
    name: wheel for Windows
    runs-on: windows-2022
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --locked --release --compression-level 9 --out dist
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-windows
          path: dist
          if-no-files-found: error

  # What `make test-aarch64` and `make test-windows` emulate, and the Macs, on the real thing.
  test-wheels:
    name: light tests on ${{ matrix.runner }}
    needs: [wheels, windows-wheel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2022]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v7
        with:
          pattern: wheels*
          merge-multiple: true
          path: dist
      - run: |
          python -m pip install "pip>=25.1"
          python -m pip install --group build --group test
          python -m pip install --no-index --find-links dist ndtable
          python -m pytest --numprocesses auto -m "not heavy"

  test-musl-wheel:
    name: examples on Alpine
    needs: wheels
    runs-on: ubuntu-24.04
    container: python:3.12-alpine
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v7
        with:
          name: wheels
          path: dist
      - run: |
          apk add build-base # for ml_dtypes, if it has no wheel
          python -m pip install dist/*musllinux*.whl
          python examples/word_counts.py
          python examples/shared_vocabulary.py

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist
          if-no-files-found: error
