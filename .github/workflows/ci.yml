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
    timeout-minutes: 60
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

  cross:
    name: oldest Rust on other platforms
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
      - uses: mamba-org/setup-micromamba@v3
      - run: make cross

  wheels:
    name: wheel (${{ matrix.target }})
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, native: true }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, native: true }
          - { runner: macos-15, target: aarch64-apple-darwin, native: true }
          - { runner: macos-15, target: x86_64-apple-darwin, native: false }
          - { runner: windows-2022, target: x86_64-pc-windows-msvc, native: true }
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: auto
          args: --release --compression-level 9 --out dist
      - name: Install the wheel and run two examples
        if: matrix.native
        shell: bash
        run: |
          python -m pip install dist/*abi3*.whl
          python examples/word_counts.py
          python examples/shared_vocabulary.py
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.target }}
          path: dist
          if-no-files-found: error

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
