import multiprocessing
import os

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "true", "TF_CPP_MIN_LOG_LEVEL": "2"}
os.environ.update(OFFLINE)  # before any test module imports a library that reads them
multiprocessing.set_forkserver_preload(["batchloom.torch", "pytest"])  # where that is the default, as on Python 3.14
