# Each target does its own set-up, in .venv. Choose the interpreter with `make PYTHON=python3.13 test`.

RECENT = -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$p $(RECENT) 2>/dev/null && echo $$p && break; done)
BIN = .venv/bin
PIP = $(BIN)/python -m pip --disable-pip-version-check
INSTALL_IN = $(PIP) --python $(1) install --no-compile
COMPILE = $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --custom-compile-command 'make pin'
READY = .venv/.ready
# MCP libraries that cannot share an environment with ours.
PEER = .venv-fastmcp
MCP1 = .venv-mcp1
DOJO = .venv-agentdojo
KUBERNETES = $(CURDIR)/.venv-kubernetes
# The release that `make bench` compares with.
RELEASE = 25833d9
RELEASED = .venv-$(RELEASE)
# Without npm, the tests that need it skip.
NODE = $(if $(shell command -v npm),$(addsuffix /node_modules/.ready,sdk-node tests/node tests/mcp tests/graphql))

.PHONY: help demo setup test lint index docs bench agentdojo crash upgrade simulate fuzz chart pin

help:
	@echo "make demo    run a gateway in front of an example business"
	@echo "make test    run the tests (ARGS goes to pytest)"
	@echo "make lint    check style, types and the layers of imports"
	@echo "make index   rewrite the commands' index of the admin operations"
	@echo "make docs    rewrite the reference of commands, settings, manifest keys and error codes"
	@echo "make bench   measure the gateway beside the last release and FastMCP; needs Linux, nginx and wrk"
	@echo "make agentdojo  replay AgentDojo's tasks and attacks under a policy (ARGS=--help)"
	@echo "make crash   kill and freeze busy gateways, and check their promises (ARGS=--help)"
	@echo "make upgrade  upgrade busy and large gateways from the last release (ARGS=--help)"
	@echo "make simulate  run 1,000,000 calls through simulated faults (ARGS=--help)"
	@echo "make fuzz    fuzz each parser for a minute with atheris (ARGS=--help)"
	@echo "make chart   install the Helm chart on a local API server, and run its pod's command"
	@echo "make pin     rewrite the pinned versions (ARGS=--upgrade takes the newest)"

demo: $(READY)
	@$(BIN)/agent-reach demo

setup: $(READY) $(NODE) $(PEER)/.ready $(MCP1)/.ready

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(READY) $(NODE)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(if $(NODE),npm --prefix sdk-node run --silent lint)

index: $(READY)
	$(BIN)/python -m tests.support.operation_index

docs: $(READY)
	$(BIN)/python -m tests.support.reference

bench: $(READY) $(PEER)/.ready $(RELEASED)/.ready
	@$(BIN)/python -m benchmarks --fastmcp-python $(PEER)/bin/python --release-python $(RELEASED)/bin/python $(ARGS)

agentdojo: $(READY) $(DOJO)/.ready
	@$(BIN)/python -m benchmarks.agentdojo --python $(DOJO)/bin/python $(ARGS)

crash: $(READY)
	@$(BIN)/python -m tests.crash $(ARGS)

upgrade: $(READY) $(NODE)
	@$(BIN)/python -m tests.upgrade $(ARGS)

simulate: $(READY)
	@$(BIN)/python -m tests.simulation $(ARGS)

# CI does not need atheris, which has no wheel for some Pythons, so it is not among the pins.
fuzz: $(READY)
	@$(PIP) install -qq 'atheris>=3,<4'
	@$(BIN)/python -m tests.fuzz $(ARGS)

chart: $(READY)
	@command -v kube-apiserver >/dev/null || test -x $(KUBERNETES)/bin/kube-apiserver || micromamba create --quiet --yes \
		--prefix $(KUBERNETES) --channel conda-forge kubernetes-helm kubernetes-server etcd
	CI=1 PATH="$(KUBERNETES)/bin:$$PATH" $(BIN)/pytest tests/deploy/test_chart.py tests/deploy/check_cluster.py $(ARGS)

# Not on $(READY), which fails while the pins are behind pyproject.toml.
pin: | $(BIN)/uv
	$(COMPILE) $(ARGS) --all-extras --group dev pyproject.toml --output-file requirements.txt
	$(COMPILE) $(ARGS) benchmarks/fastmcp.in --output-file benchmarks/fastmcp.txt
	$(COMPILE) $(ARGS) benchmarks/agentdojo/agentdojo.in --output-file benchmarks/agentdojo/agentdojo.txt
	$(COMPILE) $(ARGS) tests/connectors/peers/mcp1.in --output-file tests/connectors/peers/mcp1.txt

$(BIN)/pip:
	@$(or $(PYTHON),false) $(RECENT) || { echo "Python 3.11 or newer is needed: make PYTHON=/path/to/it" >&2; exit 1; }
	$(PYTHON) -m venv .venv

$(BIN)/uv: | $(BIN)/pip
	$(PIP) install -qq --constraint requirements.txt uv

# pip rather than uv, because it follows the mirror that a machine is already set up for.
$(READY): requirements.txt pyproject.toml | $(BIN)/pip
	@echo "Installing the pinned packages in .venv. The first time takes about a minute."
	@$(PIP) install -qq --no-deps --no-compile --requirement requirements.txt
	@$(PIP) install -qq --no-deps --no-build-isolation --editable .
	@problems=$$($(PIP) check) || { echo "$$problems"; echo "If pyproject.toml changed, run: make pin"; exit 1; }
	@touch $@

$(PEER)/.ready: benchmarks/fastmcp.txt
$(MCP1)/.ready: tests/connectors/peers/mcp1.txt
$(DOJO)/.ready: benchmarks/agentdojo/agentdojo.txt
$(PEER)/.ready $(MCP1)/.ready $(DOJO)/.ready: | $(BIN)/pip
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(call INSTALL_IN,$(@D)/bin/python) -qq --no-deps --requirement $^
	@touch $@

$(RELEASED)/.ready: INSTALL = $(RELEASED)/bin/python -m pip --disable-pip-version-check install -qq \
	--constraint $(RELEASED)/source/requirements.txt
$(RELEASED)/.ready: | $(BIN)/pip
	@git cat-file -e $(RELEASE) || { echo "Release $(RELEASE) is built from the history: git fetch --unshallow" >&2; exit 1; }
	$(BIN)/python -m venv --clear $(RELEASED)
	git archive --prefix=source/ $(RELEASE) | tar -x -C $(RELEASED)
	$(INSTALL) hatchling
	$(INSTALL) --no-build-isolation $(RELEASED)/source
	@touch $@

%/node_modules/.ready: %/package.json
	cd $* && npm $(if $(wildcard $*/package-lock.json),ci,install --no-package-lock) \
		--ignore-scripts --no-audit --no-fund --loglevel=error
	@touch $@
