# The lowest version of each dependency that pyproject.toml allows, under the tests that need no framework.
.PHONY: test-minimum

test-minimum: .venv-minimum/.package
	.venv-minimum/bin/pytest -k 'not in_a_browser' tests/files tests/cli \
		$(patsubst %,tests/vision/test_%.py,decoding folders jpeg_crop) \
		$(patsubst %,tests/engine/test_%.py,algebra functions insight model order sequences)

.venv-minimum/.package: pyproject.toml tests/slow/minimum.mk
	$(PYTHON) -m venv --clear .venv-minimum
	$(PYTHON) tests/slow/lowest.py http s3 > .venv-minimum/lowest.txt
	.venv-minimum/bin/pip install -q -e . -r .venv-minimum/lowest.txt \
		h5py hypothesis 'moto[s3]' flask flask-cors pandas psutil pyftpdlib pytest pytest-timeout
	touch $@
