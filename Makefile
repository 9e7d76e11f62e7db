# make reproduce [FAULTS=1]   measure what this machine can, replay the rest, write the reports
#                             ARGS='--label r575' passes options to hazardbook reproduce
# make report                 the reports and the generated parts of the docs, from stored results alone
# make test                   pytest on all cores, ruff, mypy, and the order of imports
# make test-fast              only the tests that are not marked slow, in about a minute
# make test-floors            replay the book on the oldest packages that pyproject.toml allows
# make lab                    JupyterLab, at the first chapter; ARGS='--port 9000' passes options
#
# Each sets up .venv first. CUDA=cu12 or cu13 picks the stack; PYTHON=... uses your own environment.

export PYTHONPATH := $(CURDIR)/lib$(if $(PYTHONPATH),:$(PYTHONPATH))

ifndef PYTHON
PYTHON := .venv/bin/python
# The stacks that the first GPU can use, best first. CUDA 13 needs driver 580. GPU4PySCF has code
# for sm_7x only in its CUDA 12 wheel, and for sm_12x only in its CUDA 13 wheel.
USABLE := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, '{ driver = int($$1); major = int($$2) } NR == 1 && driver >= 525 && major >= 7 { \
		print (driver < 580 || major < 8 ? "cu12" : major < 11 ? "cu13 cu12" : "cu13") }')
BUILT := $(patsubst .venv/for-%,%,$(wildcard .venv/for-*))
CUDA ?= $(firstword $(filter $(BUILT),$(or $(USABLE),cu12 cu13)) $(USABLE) cu12)
# cuBLAS, cuSOLVER and GPU4PySCF weigh gigabytes, and are of no use without a GPU.
STACK := $(if $(USABLE),pyscf-)$(CUDA)
reproduce report: .venv/has-$(STACK)
reproduce: $(if $(findstring --slurm,$(ARGS)),.venv/has-pyscf-$(CUDA) .venv/has-slurm)
test test-fast: .venv/has-$(STACK) .venv/has-test
test-floors: .venv/has-test
lab: .venv/has-$(STACK) .venv/has-lab
endif

.DEFAULT_GOAL := reproduce
.NOTPARALLEL:
.PHONY: reproduce report test test-fast test-floors lab

reproduce:
	"$(PYTHON)" -m hazardbook reproduce $(if $(filter 1,$(FAULTS)),--faults) $(ARGS)

report:
	"$(PYTHON)" -m hazardbook.reports.publish
	"$(PYTHON)" benchmarks/speed_page.py
	"$(PYTHON)" benchmarks/check_corpus.py
	"$(PYTHON)" benchmarks/machine_code.py
	"$(PYTHON)" benchmarks/delays.py
	"$(PYTHON)" benchmarks/installs.py
	"$(PYTHON)" benchmarks/emulator_speed.py
	"$(PYTHON)" benchmarks/numba_suite.py
	"$(PYTHON)" benchmarks/labelled_suites.py
	"$(PYTHON)" benchmarks/mutants.py
	"$(PYTHON)" benchmarks/check_suites.py
	"$(PYTHON)" benchmarks/unseen.py
	"$(PYTHON)" benchmarks/upstream.py

# The GPU tests run one at a time, since a watcher or a race must not meet another test's kernels.
test:
	"$(PYTHON)" -m pytest --numprocesses auto --dist loadgroup -m "not gpu"
	$(if $(filter 1,$(FAULTS)),HAZARDBOOK_FAULTS=1) "$(PYTHON)" -m pytest -m gpu
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -c "from importlinter.cli import lint_imports_command as main; main()"
	"$(PYTHON)" -m mypy lib benchmarks notebooks/figures
	for case in kernels/*/; do "$(PYTHON)" -m mypy $$case || exit; done

test-fast:
	"$(PYTHON)" -m pytest --numprocesses auto --dist loadgroup -m "not slow and not gpu"

# Without bytecode, each notebook would compile pandas and Matplotlib again.
test-floors:
	"$(PYTHON)" -m uv venv --quiet --clear --python "$(PYTHON)" .venv/floors
	"$(PYTHON)" -m uv pip install --quiet --python .venv/floors --only-binary :all: \
		--resolution lowest-direct --requirement pyproject.toml --extra book
	env -u PYTHONDONTWRITEBYTECODE \
		.venv/floors/bin/python -m hazardbook reproduce --replay --results .venv/floors/results

lab:
	"$(PYTHON)" -m jupyterlab --ip 127.0.0.1 --notebook-dir . \
		--LabApp.default_url /lab/tree/notebooks/01_barrier.ipynb \
		--LabApp.extra_labextensions_path "$(CURDIR)/lib/hazardbook/lab/labextensions" \
		$(if $(filter 0,$(shell id -u)),--allow-root --no-browser) $(ARGS)

.venv/has-%: pyproject.toml constraints.txt | .venv/for-$(CUDA)
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

# The two CUDA stacks cannot share an environment, so a change of CUDA starts a new one.
.venv/for-%:
	python3 -m venv --clear .venv
	touch $@
.PRECIOUS: .venv/for-%
