import os
from pathlib import Path

import pytest


@pytest.fixture
def public_data():
    """The folder of public files that others wrote."""
    if "BATCHLOOM_TEST_DATA" not in os.environ:
        pytest.skip("BATCHLOOM_TEST_DATA is not set")
    return Path(os.environ["BATCHLOOM_TEST_DATA"])
