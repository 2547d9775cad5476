# The developer's menu. Each target does its own set-up in $(VENV); CONTRIBUTING.md lists them.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip -q
# The README's targets need only pip. uv installs the gigabytes of the others several times faster.
UV := $(BIN)/uv -q pip install
PYTEST := $(BIN)/python -m pytest
IN_PARALLEL := --numprocesses auto --maxprocesses 8 --dist worksteal
OLDEST := $(VENV)-oldest
FBGEMM := $(VENV)-fbgemm
export PYO3_PYTHON := $(abspath $(BIN)/python)
# Under `make -j`, cargo would look for a job server that it has not been given.
unexport MAKEFLAGS MFLAGS
# Modules are compiled on first import. Unless that is kept, every subprocess of a test repeats it.
unexport PYTHONDONTWRITEBYTECODE
HOST = $(shell rustc --print host-tuple)
# With their folders, so that a deleted file counts as a change.
SOURCES := Cargo.toml Cargo.lock README.md \
	$(shell find python rust -name __pycache__ -prune -o -print)

.PHONY: demo test quick test-all test-heavy test-ray test-oldest lint docs asan package bench fuzz \
	cross wheels test-aarch64 test-windows test-free-threaded build tools

demo: build
	$(BIN)/python examples/word_counts.py $(FILES)

test: build $(VENV)/.test
	cargo test --locked
	$(PYTEST) $(IN_PARALLEL) -m "not heavy"

# All the tests of these areas are heavy.
HEAVY_AREA := $(filter sharding% torch_modules%,$(AREA))
quick: $(VENV)/.build $(VENV)/.test $(if $(HEAVY_AREA),$(VENV)/.frameworks)
	@test -n "$(AREA)" || { echo "Name a folder or a file of tests/, as in AREA=lookup."; exit 1; }
	rm -rf $(VENV)/.installed target/quick/wheels
	$(BIN)/maturin build -q --locked --profile quick --out target/quick/wheels
	$(PIP) install --force-reinstall --no-deps target/quick/wheels/*.whl
	$(PYTEST) $(IN_PARALLEL) -m "not $(if $(HEAVY_AREA),ray,heavy)" $(addprefix tests/,$(AREA))

test-all: test test-heavy test-ray

# Each file stays in one process, so the tests that take gigabytes never run together.
test-heavy: build $(VENV)/.frameworks
	$(PYTEST) --numprocesses 2 --dist loadfile -m "heavy and not ray"

test-ray: build $(VENV)/.frameworks
	tests/loopback-only $(PYTEST) -m ray

# It leaves out the tests of other frameworks, and the slowest.
test-oldest: PYTEST := $(OLDEST)/bin/python -m pytest
test-oldest: build $(OLDEST)/.test
	$(UV) --python $(OLDEST) --reinstall --no-deps target/wheels/*.whl
	$(PYTEST) $(IN_PARALLEL) -m "not heavy"
	$(PYTEST) -m "heavy and not ray" tests/sharding tests/project/test_docs.py -k "sharding or README"
	$(PYTEST) -m "heavy and not ray" tests/torch_modules tests/project/test_docstrings.py \
		tests/files/test_pickled_names.py \
		$(patsubst %,--ignore=tests/torch_modules/test_%.py,trainers whole_models movielens_example gpu) \
		-k "not onnx and not inductor and not serialized_and_loaded_once"
	tests/loopback-only $(PYTEST) tests/sharding/test_sharded_strings.py \
		$(patsubst %,tests/torch_modules/test_%.py,ranks rank_programs rank_faults process_groups)

lint: build $(VENV)/.lint
	cargo fmt --all --check
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest ndtable

# The reference imports the package, and so needs the torch and Ray of the lint group.
docs: build $(VENV)/.lint $(VENV)/.docs
	rm -rf site
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir target/docs . site
	cp site/README.html site/index.html
	$(BIN)/python tests/project/check_site.py site

# The second run takes the path of systems other than Linux.
asan: export RUSTC_BOOTSTRAP := 1
asan: export RUSTFLAGS := -Zsanitizer=address
asan: tools
	cargo test --locked --lib --target $(HOST) --target-dir target/asan
	cargo test --locked --lib --target $(HOST) --target-dir target/asan --features ndtable-tensors/portable

cross:
	.ci/cross

wheels test-aarch64 test-windows test-free-threaded: export PATH := $(abspath $(BIN)):$(PATH)

wheels: $(VENV)/.wheels
	.ci/wheels

test-aarch64: $(VENV)/.wheels
	.ci/aarch64 $(IN_PARALLEL)

test-windows: | $(BIN)/uv
	.ci/windows/run

test-free-threaded: | $(BIN)/uv
	.ci/free-threaded $(IN_PARALLEL)

# The sdist only has to show that it is complete, which needs no optimized build.
package: build
	rm -rf dist target/from-sdist
	$(BIN)/maturin sdist --out dist
	cp target/wheels/*.whl dist
	MATURIN_PEP517_ARGS="--profile quick" CARGO_PROFILE_QUICK_OPT_LEVEL=0 \
		$(PIP) wheel --no-deps --no-cache-dir -w target/from-sdist dist/*.tar.gz
	$(BIN)/python tests/project/check_wheel.py dist/*.whl target/from-sdist/*.whl

bench: build $(VENV)/.bench $(FBGEMM)/.peers
	cargo build --locked --release --bin random_reads
	$(BIN)/python benches/compare.py --limit --chart docs/performance.png
	$(BIN)/python benches/grid.py --chart docs/grid.png
	$(BIN)/python benches/writes.py
	$(BIN)/python benches/arrays.py --chart docs/arrays.png
	$(BIN)/python benches/arrays.py --memory
	$(BIN)/python benches/small_calls.py
	$(BIN)/python benches/patterns.py
	$(BIN)/python benches/inputs.py
	$(BIN)/python benches/keys.py
	$(BIN)/python benches/files.py
	$(BIN)/python benches/footprint.py
	$(BIN)/python benches/streaming.py
	$(BIN)/python benches/eviction.py
	$(BIN)/python benches/serving.py
	tests/loopback-only $(BIN)/python benches/ranks.py
	$(FBGEMM)/bin/python -m pip -q install --force-reinstall --no-deps target/wheels/*.whl
	$(FBGEMM)/bin/python benches/models.py
	$(FBGEMM)/bin/python benches/training.py

SECONDS ?= 600
fuzz: export RUSTC_BOOTSTRAP := 1
fuzz: tools
	cargo fuzz --version || cargo install --locked cargo-fuzz
	mkdir -p fuzz/corpus/load
	cargo fuzz run load fuzz/corpus/load $(addprefix tests/stored/,v1 v2 v3 floats_v3 zones_v3) -- -max_total_time=$(SECONDS)
	mkdir -p fuzz/corpus/replica
	cargo fuzz run replica fuzz/corpus/replica tests/stored/v2/published tests/stored/v3 tests/stored/quantized_v3 -- -max_total_time=$(SECONDS)
	cargo fuzz run parse_tensor -- -max_total_time=$(SECONDS)

build: $(VENV)/.installed

# The phony `tools` forces a build if the wheel is gone.
$(VENV)/.installed: $(VENV)/.build $(SOURCES) $(if $(wildcard target/wheels/*.whl),,tools)
	rm -rf target/wheels
	$(BIN)/maturin build -q --locked --release --compression-level 9 --out target/wheels
	$(PIP) install --force-reinstall --no-deps target/wheels/*.whl
	touch $@

# One stamp for each dependency group of pyproject.toml.
$(VENV)/.build $(VENV)/.test: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(PIP) install "pip>=25.1"
	$(PIP) install --no-compile --group $*
	touch $@

$(addprefix $(VENV)/.,lint docs frameworks bench wheels): $(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(UV) --python $(VENV) --group $*
	touch $@

# Under `make -j`, two pips must not upgrade themselves at once.
$(VENV)/.test: | $(VENV)/.build

# The lint group pins torch, so it comes first, or torch would be installed twice.
$(VENV)/.frameworks: | $(VENV)/.test $(VENV)/.lint

$(BIN)/uv: | $(VENV)/.build
	$(PIP) install uv

$(OLDEST)/.test: pyproject.toml .ci/oldest.py | $(BIN)/uv
	$(PYTHON) -m venv --clear --without-pip $(OLDEST)
	$(PYTHON) .ci/oldest.py > $(OLDEST)/pins.txt
	$(UV) --python $(OLDEST) --only-binary :all: -r $(OLDEST)/pins.txt --group test \
		|| { echo "If this Python is too new for those releases, name an older one with PYTHON=."; exit 1; }
	touch $@

# FBGEMM loads only beside the torch that it was built for.
$(FBGEMM)/.peers: | tools
	$(PYTHON) -m venv --clear $(FBGEMM)
	$(FBGEMM)/bin/python -m pip -q install torch==2.13.0 numpy ml_dtypes pyarrow polars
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
