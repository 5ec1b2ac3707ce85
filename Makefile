PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PROTOS := $(shell find proto -name '*.proto')
PROTOC := $(BIN)/python -m grpc_tools.protoc -I proto

.PHONY: run test fuzz lint format proto proto-check

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

run: $(READY)  ## Start three local nodes
	$(BIN)/leveret cluster

test: $(READY)  ## Run the tests
	$(BIN)/pytest -q -n 2

fuzz: $(READY)  ## Feed the frame reader mutated traffic for ten minutes
	$(BIN)/python -m tests.broker.protocol.fuzz --seconds 600

lint: $(READY) proto-check  ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)  ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

proto: $(READY)  ## Regenerate the protobuf modules
	$(PROTOC) --python_out=. --pyi_out=. $(PROTOS)

proto-check: $(READY)
	@out=$$(mktemp -d) && trap 'rm -rf $$out' EXIT && $(PROTOC) --python_out=$$out --pyi_out=$$out $(PROTOS) && \
	for file in $$(cd $$out && find . -type f); do cmp $$out/$$file $$file || { echo "run: make proto"; exit 1; }; done
