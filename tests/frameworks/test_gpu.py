"""The paths that need a GPU. They are skipped where there is none."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import batchloom as bl
from batchloom.torch import DataLoader
from tests.checks import output_of, plain
from tests.frameworks.datasets import Counting, Made, same

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_arrive_whole_while_the_device_is_behind(workers):
    rows = bl.Dataset.range(256).map(lambda number: (np.full(1 << 18, number, np.int32), str(number))).batch(4)
    sums, busy = [], torch.ones(4096, 4096, device="cuda")
    with bl.DataLoader(rows, num_workers=workers, to="torch", device="cuda") as loader:
        for step, (numbers, names) in enumerate(loader):
            assert numbers.is_cuda and names[0] == str(4 * step) and loader.state_dict()["step"] == step + 1
            busy @ busy  # each batch is freed before its kernels run, which is when its memory could be reused
            sums.append(numbers.sum(dim=1))
    assert torch.cat(sums).tolist() == [number << 18 for number in range(256)]


def test_tensors_that_are_on_the_device_stay_there():
    rows = bl.ArrayDataset(torch.arange(4, device="cuda")).batch(2)
    assert plain(list(bl.DataLoader(rows, to="torch", device="cuda"))) == [[0, 1], [2, 3]]
    assert all(batch.is_cuda for (batch,) in DataLoader(TensorDataset(torch.arange(4, device="cuda")), 2))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("dataset", [Made(9, float), Counting(9)], ids=["indexed", "stream"])
def test_the_drop_in_pins_as_torch_does(dataset, workers):
    ours = list(DataLoader(dataset, 2, num_workers=workers, pin_memory=True))
    assert all(batch.is_pinned() for batch in ours)
    assert same(ours) == same(list(torch.utils.data.DataLoader(dataset, 2, num_workers=workers)))


@pytest.mark.parametrize("to", ["jax", "tensorflow"])
def test_other_frameworks_copy_to_the_gpu(to):
    program = """
        import os, sys
        os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TF_FORCE_GPU_ALLOW_GROWTH="true")
        import numpy as np, batchloom as bl
        try:
            batches = list(bl.DataLoader(np.arange(6), 2, to=sys.argv[1], device="gpu"))
        except ValueError as error:
            assert "cannot use device" in str(error)
        else:
            assert all("GPU" in str(each.device).upper() or "cuda" in str(each.device) for each in batches)
            print(np.concatenate(batches).tolist())
    """
    output = output_of(program, to)
    if not output:
        pytest.skip(f"this build of {to} has no GPU")
    assert output == str(list(range(6)))
