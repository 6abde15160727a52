"""From launching Python to holding one small batch."""

import compileall
import importlib.util
import subprocess
import sys
from functools import partial

from benchmarks.harness.definitions import BATCHLOOM, GRAIN, MXNET, PEER, TENSORFLOW, TORCH, Epochs, Workload

# Leaving by os._exit keeps a library's shutdown out of its time.
PROGRAM = """
import os, numpy as np
rows = np.arange(300, dtype=np.float32).reshape(100, 3)
{imports}
print(next(iter({loader})){convert}.tolist(), flush=True)
os._exit(0)
"""


def launcher(imports, loader, convert, _):
    command = [sys.executable, "-c", PROGRAM.format(imports=imports, loader=loader, convert=convert)]
    return Epochs(lambda: [subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout])


def installed(_):
    """Byte-compiles batchloom, as pip does for the peers but not for an editable install."""
    if spec := importlib.util.find_spec("batchloom"):
        compileall.compile_dir(spec.submodule_search_locations[0], quiet=1)


def side(library, imports, loader, convert=""):
    return library.side(partial(launcher, imports, loader, convert))


CASES = [
    Workload(
        "start",
        "a new process, to its first batch of 2 rows",
        installed,
        1,
        lambda printed: [printed],
        [
            side(BATCHLOOM, "import batchloom as bl", "bl.DataLoader(bl.ArrayDataset(rows), batch_size=2)"),
            side(GRAIN, "import grain", "grain.MapDataset.source(rows).batch(2)"),
            side(TORCH, "from torch.utils.data import DataLoader", "DataLoader(rows, batch_size=2)"),
            side(
                TENSORFLOW,
                "import tensorflow as tf",
                "tf.data.Dataset.from_tensor_slices(rows).batch(2)",
                ".numpy()",
            ),
            side(MXNET, "from mxnet.gluon.data import DataLoader", "DataLoader(rows, 2)", ".asnumpy()"),
        ],
        {PEER: 2},
        unit="start",
    )
]
