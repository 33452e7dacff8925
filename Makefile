PYTHON ?= python3
# Most tests wait on sockets and processes, so more jobs than cores are quicker.
JOBS ?= 6
BIN := .venv/bin
READY := .venv/ready

.PHONY: run install test test-grpcio interop interop-sdks chaos lint proto reference bench

run: $(READY)  ## Serve the example agent
	cd examples && ../$(BIN)/a2a-grpc serve poet:agent

install: $(READY)

test: $(READY)
	$(BIN)/pytest -q -n $(JOBS) --dist worksteal

test-grpcio: $(READY)  ## Those tests that use the default gRPC engine, with grpcio as that
	A2A_GRPC_ENGINE=grpcio $(BIN)/pytest -q -n $(JOBS) --dist worksteal --only-grpc $(ARGS)

interop: $(READY)  ## Test against other implementations; docs/interop.md lists the tools it needs
	$(BIN)/python -m tests.interop.peers
	$(BIN)/pytest -q -n 3 --dist loadfile tests/interop

interop-sdks: $(READY)  ## Test against the Rust and Java SDKs' clients, which are slow to build
	$(BIN)/python -c 'from tests.interop import peers; peers.rust_client(); peers.java_client()'
	$(BIN)/pytest -q tests/interop/slow_sdks.py

chaos: $(READY)  ## Check replicas under faults, then check the checker; see docs/stores.md
	$(BIN)/python -m tests.chaos $(ARGS)
	$(BIN)/python -m tests.chaos $(ARGS) --sabotage --tasks 400 --faults 0

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

proto: $(READY)  ## Regenerate a2a_grpc/_pb
	$(BIN)/python proto/generate.py

reference: $(READY)  ## Regenerate docs/reference.md from the docstrings
	$(BIN)/python docs/reference.py

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
