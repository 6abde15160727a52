# The drop-in's workers against torch's on many more random arguments than the quick tests try.
.PHONY: test-drop-in

test-drop-in: .venv/.tests
	BATCHLOOM_TEST_CASES=400 $(BIN)/pytest tests/frameworks/test_drop_in_workers_differential.py
