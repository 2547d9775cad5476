# The developer's menu. Each target does its own set-up in $(VENV); CONTRIBUTING.md lists them.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip -q
OLDEST := $(VENV)-oldest
FBGEMM := $(VENV)-fbgemm
export PYO3_PYTHON := $(abspath $(BIN)/python)
HOST = $(shell rustc --print host-tuple)

.PHONY: demo test test-all test-oldest lint asan cross package bench fuzz build tools

demo: build
	$(BIN)/python examples/word_counts.py $(FILES)

test: build $(VENV)/.test
	cargo test --locked
	$(BIN)/python -m pytest -m "not heavy"

test-all: test $(VENV)/.frameworks
	$(BIN)/python -m pytest -m "heavy and not ray"
	tests/loopback-only $(BIN)/python -m pytest -m ray

test-oldest: build $(OLDEST)/.test
	$(OLDEST)/bin/python -m pip -q install --force-reinstall --no-deps target/wheels/*.whl
	$(OLDEST)/bin/python -m pytest -m "not heavy"
	tests/loopback-only $(OLDEST)/bin/python -m pytest tests/sharding/test_sharded_strings.py

lint: build $(VENV)/.lint
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest ndtable

# The second run takes the path of systems other than Linux.
asan: export RUSTC_BOOTSTRAP := 1
asan: export RUSTFLAGS := -Zsanitizer=address
asan: tools
	cargo test --locked --lib --target $(HOST) --target-dir target/asan
	cargo test --locked --lib --target $(HOST) --target-dir target/asan --features ndtable-tensors/portable

cross:
	.ci/cross

# Builds a wheel from the sdist, and runs the README's example on it outside the checkout.
package: $(VENV)/.build
	rm -rf dist
	$(BIN)/maturin sdist --out dist
	$(PIP) wheel --no-deps --no-cache-dir -w dist dist/*.tar.gz
	$(BIN)/python tests/project/check_wheel.py dist/*.whl

bench: build $(VENV)/.bench $(FBGEMM)/.peers
	cargo build --locked --release --bin random_reads
	$(BIN)/python benches/compare.py --limit --chart docs/performance.png
	$(BIN)/python benches/grid.py --chart docs/grid.png
	$(BIN)/python benches/small_calls.py
	$(BIN)/python benches/patterns.py
	$(BIN)/python benches/inputs.py
	$(BIN)/python benches/keys.py
	$(BIN)/python benches/files.py
	$(BIN)/python benches/footprint.py
	$(BIN)/python benches/streaming.py
	$(BIN)/python benches/serving.py
	$(FBGEMM)/bin/python -m pip -q install --force-reinstall --no-deps target/wheels/*.whl
	$(FBGEMM)/bin/python benches/training.py

SECONDS ?= 600
fuzz: export RUSTC_BOOTSTRAP := 1
fuzz: tools
	cargo fuzz --version || cargo install --locked cargo-fuzz
	mkdir -p fuzz/corpus/load
	cargo fuzz run load fuzz/corpus/load tests/stored/v1 tests/stored/v2 -- -max_total_time=$(SECONDS)
	mkdir -p fuzz/corpus/replica
	cargo fuzz run replica fuzz/corpus/replica tests/stored/v2/published -- -max_total_time=$(SECONDS)
	cargo fuzz run parse_tensor -- -max_total_time=$(SECONDS)

build: $(VENV)/.build
	rm -rf target/wheels
	$(BIN)/maturin build -q --locked --release --out target/wheels
	$(PIP) install --force-reinstall --no-deps target/wheels/*.whl

# One stamp for each dependency group of pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(PIP) install "pip>=25.1"
	$(PIP) install --group $*
	touch $@

$(OLDEST)/.test: pyproject.toml .ci/oldest.py | tools
	$(PYTHON) -m venv --clear $(OLDEST)
	$(PYTHON) .ci/oldest.py > $(OLDEST)/pins.txt
	$(OLDEST)/bin/python -m pip -q install "pip>=25.1"
	$(OLDEST)/bin/python -m pip -q install --only-binary :all: -r $(OLDEST)/pins.txt --group test \
		|| { echo "If this Python is too new for those releases, name an older one with PYTHON=."; exit 1; }
	touch $@

# FBGEMM loads only beside the torch that it was built for.
$(FBGEMM)/.peers: | tools
	$(PYTHON) -m venv --clear $(FBGEMM)
	$(FBGEMM)/bin/python -m pip -q install torch==2.13.0 numpy ml_dtypes pyarrow
	$(FBGEMM)/bin/python -m pip -q install --no-deps fbgemm-gpu-cpu==1.8.0
	touch $@

$(BIN)/python: | tools
	$(PYTHON) -m venv $(VENV)

tools:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null \
		|| { echo "Python 3.11 or later is missing. Install it, or name it with PYTHON=."; exit 1; }
	@$(PYTHON) -c 'import ensurepip, venv' 2>/dev/null \
		|| { echo "Python's venv module is missing. On Debian it is in python3-venv."; exit 1; }
	@cargo --version >/dev/null 2>&1 || { echo "Rust is missing. Install it with rustup."; exit 1; }
	@cc --version >/dev/null 2>&1 || { echo "A C toolchain is missing. Install gcc or clang."; exit 1; }
