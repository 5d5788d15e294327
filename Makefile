PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# Most tests wait for daemons and jobs, so more workers than cores pay.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(16, 3 * len(os.sched_getaffinity(0))))')

# Without bytecode, every command and daemon would compile its modules at each start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-clients test-api test-bounds test-walk test-fuzz test-guest test-old-linux bench differential lint surface constraints

demo: $(VENV)/.installed
	@PATH="$(BIN):$$PATH" sh examples/demo.sh

# These tests wait for nothing, so there is one worker for each core.
quick: lint
	"$(BIN)/pytest" -q -n auto --dist worksteal -m quick $(TESTS)

test: lint
	"$(BIN)/pytest" -n $(WORKERS) --dist worksteal $(TESTS)

# Real workflow tools against a cluster. It installs them, and so is not part of `test`.
test-clients: $(VENV)/.installed
	PATH="$(BIN):$$PATH" tests/clients/run build/clients

# Schemathesis against the REST API. It needs a newer pytest than prysk allows, and so a venv of its own.
test-api: $(VENV)/.installed-dev
	PATH="$(BIN):$$PATH" tests/web/fuzz build/schemathesis

# Every attribute at its bounds, with more seeds than `test` and with values of the full size.
test-bounds: $(VENV)/.installed-dev
	PBSPY_BOUNDS_SEEDS=5 "$(BIN)/pytest" tests/server/bounds/test_every_attribute.py

# Seeded requests of every type against a real server. FUZZ is "SEEDS REQUESTS FIRST_SEED".
test-fuzz: $(VENV)/.installed-dev
	"$(BIN)/python" -m tests.fuzz.run $(FUZZ)

# The job tests, with the system calls that Linux 4.18 lacks made to fail. TESTS names others in their place.
test-old-linux: $(VENV)/.installed-dev
	"$(BIN)/python" -m tests.support.old_linux "$(BIN)/pytest" -n $(WORKERS) --dist worksteal \
		$(or $(TESTS),tests/mom tests/hooks tests/crash tests/tool)

# Real kernels under systemd, in QEMU. It needs root, and names the packages that are missing.
test-guest: $(VENV)/.installed-dev
	CI=1 PYTHON="$(BIN)/python" "$(BIN)/pytest" $(or $(TESTS),tests/guest)

# The random walk, for a million steps. WALK takes its options, such as "--steps 100000" or "--seed 17".
test-walk: $(VENV)/.installed-dev
	"$(BIN)/python" -m tests.server.walk $(WALK)

# OPENPBS is the pbs.conf of a disposable OpenPBS on this host: see docs/performance.md.
bench: $(VENV)/.installed
	"$(BIN)/python" benchmarks/compare.py $(if $(OPENPBS),--openpbs "$(OPENPBS)") $(BENCH)

# Seeded commands on pbspy and on that OpenPBS, as root. DIFFER takes options: see docs/differential.md.
differential: $(VENV)/.installed
	"$(BIN)/python" -m benchmarks.differential --openpbs "$(OPENPBS)" $(DIFFER)

lint: $(VENV)/.installed-dev
	"$(BIN)/ruff" format --check .
	"$(BIN)/ruff" check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# Record what has been added to the surface. PUBLISH names what is to become public in pbspy.model.
surface: $(VENV)/.installed-dev
	"$(BIN)/python" -m tests.surface --publish $(PUBLISH)

# Pin the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear build/constraints
	build/constraints/bin/pip install --quiet -e '.[dev,web]'
	build/constraints/bin/pip freeze --exclude-editable > constraints.txt

# Older versions of pip wrap each command in a script that imports `re`, which costs more than qsub's own work.
$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("pbspy needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv --upgrade-deps $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	"$(BIN)/python" -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev,web]'
	@touch $@ $(VENV)/.installed
