PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Every extra, and the test tools.
TEST_EXTRAS := text,torch,images,files,gpu,eval,pq,pgvector,qdrant,milvus,lancedb,ray,langchain,llama-index,server,mcp,dev
SUDO = $(if $(filter 0,$(shell id -u)),,sudo -n)

.PHONY: demo postgres browser milvus test engines lint bench

demo: $(VENV)/.demo
	$(BIN)/latefold index build/demo README.md docs --prune
	$(BIN)/latefold search build/demo "What happens to a text that is too long for the model?" -k 3

test: postgres browser
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile

# The contract suite on Qdrant's and Milvus's real engines. ARGS go to pytest.
engines: $(VENV)/.test milvus
	OMP_NUM_THREADS=1 $(BIN)/python tests/engines/qdrant.py $(ARGS)
	OMP_NUM_THREADS=1 $(BIN)/python tests/engines/milvus.py $(ARGS)

milvus: $(VENV)/.milvus

# The tests start their own PostgreSQL with pgvector. If the system has none, take conda-forge's.
postgres: $(VENV)/.test
	@$(BIN)/python -m benchmarks.postgres \
	|| micromamba create -q -y -p $(abspath $(VENV))/postgres -c conda-forge postgresql 'pgvector>=0.8' \
	|| { echo "No PostgreSQL with pgvector, so its tests will skip: install it, or micromamba"; test -z "$$CI"; }

# The search page's tests drive the system's Chromium or Chrome. Only CI installs one.
browser:
	@command -v chromium || command -v chromium-browser || command -v google-chrome || test -z "$$CI" \
	|| { $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq -y --no-install-recommends chromium; }

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# DATA is a BEIR-layout folder or an .npz of vectors. ARGS: see `python -m benchmarks.peers --help`.
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.peers "$(or $(DATA),scifact)" $(ARGS)

$(VENV)/.bench: pyproject.toml | $(VENV)/.torch
	$(BIN)/pip install -q -e '.[torch,server,bench]'
	@touch $@

$(VENV)/.demo: pyproject.toml | $(VENV)/.made
	$(BIN)/pip install -q -e '.[text]'
	@touch $@

$(VENV)/.test: pyproject.toml | $(VENV)/.torch
	$(BIN)/pip install -q -e '.[$(TEST_EXTRAS)]'
	@touch $@

# This release of the package holds a real Milvus server.
$(VENV)/.milvus: | $(VENV)/.made
	$(BIN)/python -m venv $(VENV)/milvus
	$(VENV)/milvus/bin/pip install -q milvus==2.3.5
	@touch $@

$(VENV)/.made:
	@$(PYTHON) -c 'import sys; sys.exit("latefold needs Python 3.11 or later: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@touch $@

# On Linux, plain `torch` brings gigabytes of CUDA. Without a GPU, take a CPU build if pip can see one.
$(VENV)/.torch: | $(VENV)/.made
	@cpu=$$($(BIN)/pip index versions torch 2>/dev/null | grep -o '[0-9][0-9.]*+cpu' | head -n 1); \
	if [ -n "$$cpu" ] && ! nvidia-smi >/dev/null 2>&1; then $(BIN)/pip install -q "torch==$$cpu"; fi
	@touch $@
