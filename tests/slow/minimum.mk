# The lowest version of each dependency that pyproject.toml allows, under the tests that need no framework.
.PHONY: test-minimum

test-minimum: .venv-minimum/.package
	.venv-minimum/bin/pytest tests/files tests/cli tests/vision/test_decoding.py tests/vision/test_folders.py \
		tests/vision/test_jpeg_crop.py $(addprefix tests/engine/test_,$(addsuffix .py,algebra functions insight model order sequences))

.venv-minimum/.package: pyproject.toml tests/slow/minimum.mk
	$(PYTHON) -m venv --clear .venv-minimum
	$(PYTHON) tests/slow/lowest.py http s3 > .venv-minimum/lowest.txt
	.venv-minimum/bin/pip install -q -e . -r .venv-minimum/lowest.txt \
		h5py hypothesis 'moto[s3]' flask flask-cors pandas psutil pyftpdlib pytest pytest-timeout
	touch $@
