import os

import pytest

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "true", "TF_CPP_MIN_LOG_LEVEL": "2"}
os.environ.update(OFFLINE)  # before any test module imports a library that reads them


@pytest.fixture(scope="session")
def pool():
    """Two workers for every drop-in that is given them, so that torch is not imported anew for each."""
    from batchloom.runtime.executors.processes import Processes

    workers = Processes(2)
    yield workers
    workers.close()
