# The tests of worker processes on Python 3.14, whose multiprocessing differs from that of 3.11.
# PYTHON314 names an interpreter; without it, micromamba installs one from conda-forge. VENV314 is where all this goes.
VENV314 ?= .venv-python-3.14

.PHONY: test-python-3.14

test-python-3.14: $(VENV314)/.tests
	PYTHONPATH=$(CURDIR)/src $(VENV314)/bin/python -m pytest tests/running/test_workers*.py tests/frameworks/test_drop_in_workers*.py

$(VENV314)/bin/python:
ifdef PYTHON314
	$(PYTHON314) -m venv $(VENV314)
else
	micromamba create -q -y -p $(abspath $(VENV314)) -c conda-forge python=3.14 pip
endif

$(VENV314)/.tests: pyproject.toml tests/requirements/base.txt | $(VENV314)/bin/python
	$(VENV314)/bin/python -c "import sys; assert sys.version_info[:2] == (3, 14), sys.version"
	$(VENV314)/bin/python -m pip install -q -c tests/requirements/base.txt -e . h5py hypothesis psutil pytest pytest-timeout torch
	touch $@
