PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
INSTALLED := .venv/.installed
AMQP10_CLIENTS := .venv/.amqp10-clients
SOURCES := hatch_build.py $(shell find broker raft pytest_leveret -not -path '*/__pycache__*' -type f)
# Takes the installed packages, which are compiled, and only the rest from this folder.
COMPILED_PYTHON = PYTHONPATH=$$(echo .venv/lib/python*/site-packages):. $(BIN)/python -P
PROTOS := $(shell find proto -name '*.proto')
PROTOC := $(BIN)/python -m grpc_tools.protoc -I proto
# The base image's Python, and every glibc up to that of Debian 12.
IMAGE_PYTHON ?= 3.11
IMAGE_PLATFORMS ?= $(foreach glibc,2014 $(addprefix _2_,$(shell seq 17 36)),manylinux$(glibc)_$(subst arm64,aarch64,$(shell uname -m)))
BUILD_REQUIREMENTS = $(shell $(BIN)/python -c 'import shlex, tomllib; \
	wheel = tomllib.load(open("pyproject.toml", "rb"))["tool"]["hatch"]["build"]["targets"]["wheel"]; \
	print(shlex.join(wheel["hooks"]["custom"]["dependencies"]))')
requirements = $(shell $(BIN)/python -c 'import shlex, tomllib; \
	print(shlex.join(tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["$(1)"]))')

.PHONY: install editable run test slow-test upgrade-test console-test mqtt-test amqp10-test rabbitmq-test bench scale simulate chaos chaos-compose image-test kubernetes-test soak compatibility fuzz lint format proto proto-check wheels

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

$(INSTALLED): $(READY) $(SOURCES)
	@echo "Compiling, which takes a few minutes"
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --force-reinstall .
	touch $@

$(AMQP10_CLIENTS): $(READY) tests/compatibility/amqp10/requirements.txt
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement tests/compatibility/amqp10/requirements.txt
	touch $@

install: $(INSTALLED)  ## Install this folder into .venv, compiled

editable: $(READY)  ## Install it as plain Python that follows each edit, for quick rounds of pytest
	rm -f $(INSTALLED)
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --editable .

run: $(INSTALLED)  ## Start three local nodes
	$(BIN)/leveret cluster

test: $(INSTALLED)  ## Run the tests
	$(BIN)/pytest -q -n 4 -m 'not slow'

slow-test: $(INSTALLED)  ## Run the tests that take long or need root
	$(BIN)/pytest -q -n 4 -m slow

upgrade-test: $(INSTALLED)  ## Test upgrading from the first release, which is taken from git
	$(BIN)/pytest -q -n 2 tests/upgrade

console-test: $(INSTALLED)  ## Test the web console in the chromium and the firefox-esr on the PATH
	@command -v chromium >/dev/null || { echo "Install Chromium first (on Debian: apt-get install chromium)"; exit 1; }
	$(BIN)/pip install --quiet --disable-pip-version-check $(call requirements,console-test)
	$(BIN)/pytest -q -n 2 tests/console
	$(BIN)/pytest -q -n 2 tests/console --firefox -m main

amqp10-test: $(INSTALLED) $(AMQP10_CLIENTS)  ## Test AMQP 1.0 with RabbitMQ's client, Qpid Proton and rhea; needs a C compiler and npm
	cd tests/compatibility/amqp10/rhea && npm install --no-package-lock --no-audit --no-fund --ignore-scripts
	$(BIN)/pytest -q tests/compatibility/amqp10

mqtt-test: $(READY)  ## Compare MQTT with the installed Mosquitto on random operations
	$(BIN)/pytest -q tests/compatibility/test_mosquitto.py

rabbitmq-test: $(INSTALLED)  ## Compare the HTTP API, shovels and migration with RabbitMQ 4.3, and run its tools
	$(BIN)/pytest -q -n 2 --dist loadfile $(addprefix tests/compatibility/test_,http_api.py shovels.py management_tools.py)

chaos: $(INSTALLED) $(AMQP10_CLIENTS)  ## Check the promises under faults for a minute; CHAOS takes options, such as --help
	$(BIN)/python -m chaos $(CHAOS)

chaos-compose: $(READY)  ## The same against the compose cluster
	$(BIN)/python -m chaos --backend compose $(CHAOS)

image-test: $(READY)  ## Test the image in RabbitMQ's place; needs Docker and root
	$(BIN)/pytest -q tests/compatibility/image/test_rabbitmq.py

kubernetes-test: $(READY)  ## Reproduce deploy/kubernetes.yml in containers, under load; needs Docker and root
	$(BIN)/pytest -q -s tests/compatibility/image/test_kubernetes.py

soak: $(INSTALLED) $(AMQP10_CLIENTS)  ## The same for at least 30 minutes and 300 faults
	$(BIN)/python -m chaos --seconds 1800 --min-faults 300 --faults usual,upgrade $(CHAOS)

compatibility: $(INSTALLED)  ## Compare with RabbitMQ on random operations (SEEDS=0:100), and run Celery and amqplib
	@$(BIN)/python -c 'from benchmarks.rabbitmq import find_program; find_program("rabbitmq-server")' 2>/dev/null || \
		{ echo "Install RabbitMQ first (on Debian: apt-get install rabbitmq-server)"; exit 1; }
	@command -v node >/dev/null && command -v npm >/dev/null || \
		{ echo "Install Node.js 18 or later and npm first (on Debian: apt-get install nodejs npm)"; exit 1; }
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement tests/compatibility/requirements.txt
	cd tests/compatibility/amqplib && npm install --no-package-lock --no-audit --no-fund --ignore-scripts
	$(BIN)/pytest -q tests/compatibility --ignore tests/compatibility/test_mosquitto.py --ignore tests/compatibility/amqp10 \
		--ignore tests/compatibility/image $(if $(SEEDS),--seeds $(SEEDS))

simulate: $(INSTALLED)  ## Run 10,000 seeds of the simulator on all cores
	$(COMPILED_PYTHON) -m tests.simulator --seeds 10000

bench: $(INSTALLED)  ## Measure beside RabbitMQ, and renew the table and the chart; BENCH takes scenarios and options
	$(BIN)/python -m benchmarks.compare --chart docs/images/speed.png --page docs/performance.md $(BENCH)

scale: $(INSTALLED)  ## Measure at size; CASES takes cases and options
	$(BIN)/python -m benchmarks.scale $(or $(CASES),--help)

fuzz: $(INSTALLED)  ## Feed the frame reader mutated traffic for ten minutes
	$(COMPILED_PYTHON) -m tests.broker.protocols.amqp091.codec.fuzz --seconds 600

lint: $(READY) proto-check  ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/source $(BIN)/lint-imports

format: $(READY)  ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

wheels: $(READY)  ## Fetch what deploy/Dockerfile installs, so that it builds with no network
	rm -rf deploy/wheels
	LEVERET_NO_COMPILE=1 $(BIN)/pip download --quiet --disable-pip-version-check --dest deploy/wheels --only-binary :all: \
		--python-version $(IMAGE_PYTHON) $(addprefix --platform=,$(IMAGE_PLATFORMS)) . hatchling $(BUILD_REQUIREMENTS)

proto: $(READY)  ## Regenerate the protobuf modules
	$(PROTOC) --python_out=build/source --pyi_out=build/source $(PROTOS)

proto-check: $(READY)
	@out=$$(mktemp -d) && trap 'rm -rf $$out' EXIT && $(PROTOC) --python_out=$$out --pyi_out=$$out $(PROTOS) && \
	for file in $$(cd $$out && find . -type f); do cmp $$out/$$file build/source/$$file || { echo "run: make proto"; exit 1; }; done
