# What the scripts for other platforms share. They source it from the root of the repository, and
# the Makefile puts uv and maturin on their PATH.

toolchains=$PWD/.toolchains

fail() {
  echo "$*" >&2
  exit 1
}

[[ $(uname -sm) == "Linux x86_64" ]] || fail "This target needs x86-64 Linux."

# apt_install PACKAGE...
apt_install() {
  command -v apt-get >/dev/null || fail "This target needs Debian or Ubuntu, to install: $*"
  dpkg --status "$@" &>/dev/null && return
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" apt-get install -y -qq --no-install-recommends "$@"
}

# conda_env NAME ARGUMENT...: makes .toolchains/NAME, unless it was made with the same arguments.
conda_env() {
  local prefix=$toolchains/$1
  shift
  [[ -e $prefix/.arguments && $(<"$prefix/.arguments") == "$*" ]] && return
  command -v micromamba >/dev/null || fail "micromamba is missing. Install it, to fetch: $*"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$prefix/.arguments"
}

# Puts the oldest Rust that Cargo.toml allows on PATH, and its folder in $rust.
use_oldest_rust() {
  local version
  version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
  conda_env rust "rust=$version" "rust-src=$version" rust-std-aarch64-unknown-linux-gnu \
    rust-std-{aarch64,x86_64}-apple-darwin rust-std-x86_64-pc-windows-msvc
  rust=$toolchains/rust
  export PATH=$rust/bin:$PATH
}

# Sets $qemu to the command that runs a program for aarch64 Linux.
use_qemu() {
  apt_install qemu-user-static gcc-aarch64-linux-gnu libc6-dev-arm64-cross
  qemu="qemu-aarch64-static -L /usr/aarch64-linux-gnu"
}

# install_test_packages FOLDER ARGUMENT...: the arguments go to `uv pip install`, and name the
# platform, as in `--python-platform windows --python-version 3.12`.
install_test_packages() {
  uv -q pip install --target "$@" --only-binary :all: --requirements pyproject.toml --group test
}
