import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_index_cache(tmp_path_factory):
    os.environ["BATCHLOOM_CACHE"] = str(tmp_path_factory.mktemp("indexes"))


@pytest.fixture
def public_data():
    """The folder of public files that others wrote."""
    if "BATCHLOOM_TEST_DATA" not in os.environ:
        pytest.skip("BATCHLOOM_TEST_DATA is not set")
    return Path(os.environ["BATCHLOOM_TEST_DATA"])
