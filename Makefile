# make reproduce [FAULTS=1]   measure what this machine can, replay the rest, write the reports
#                             ARGS='--label r575' passes options to hazardbook reproduce
# make report                 the reports and the README's matrix, from stored results alone
# make test                   pytest, ruff and mypy
# make lab                    JupyterLab
#
# Each sets up .venv first. CUDA=cu13 picks that stack; PYTHON=... uses your own environment.

CUDA ?= cu12
export PYTHONPATH := $(CURDIR)/lib$(if $(PYTHONPATH),:$(PYTHONPATH))

ifndef PYTHON
PYTHON := .venv/bin/python
# cuBLAS, cuSOLVER and GPU4PySCF weigh gigabytes, and are of no use without a GPU.
STACK := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),pyscf-$(CUDA),$(CUDA))
reproduce report: .venv/has-$(STACK)
reproduce: $(if $(findstring --slurm,$(ARGS)),.venv/has-pyscf-$(CUDA) .venv/has-slurm)
test: .venv/has-$(STACK) .venv/has-test
lab: .venv/has-$(STACK) .venv/has-lab
endif

.DEFAULT_GOAL := reproduce
.NOTPARALLEL:
.PHONY: reproduce report test lab

reproduce:
	"$(PYTHON)" -m hazardbook reproduce $(if $(filter 1,$(FAULTS)),--faults) $(ARGS)

report:
	"$(PYTHON)" -m hazardbook.reports.publish

test:
	$(if $(filter 1,$(FAULTS)),HAZARDBOOK_FAULTS=1) "$(PYTHON)" -m pytest
	"$(PYTHON)" -m ruff check
	"$(PYTHON)" -m ruff format --check
	"$(PYTHON)" -m mypy lib benchmarks
	for case in kernels/*/; do "$(PYTHON)" -m mypy $$case || exit; done

lab:
	"$(PYTHON)" -m jupyterlab notebooks

.venv/has-%: pyproject.toml constraints.txt | .venv/for-$(CUDA)
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

# The two CUDA stacks cannot share an environment, so a change of CUDA starts a new one.
.venv/for-%:
	python3 -m venv --clear .venv
	touch $@
.PRECIOUS: .venv/for-%
