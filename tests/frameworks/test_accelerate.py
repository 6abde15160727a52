"""`batchloom.torch.prepare` against `accelerator.prepare`."""

import subprocess
import sys

import accelerate
import pytest
import torch
from torch.utils import data

from batchloom.torch import DataLoader, prepare
from tests.checks import ROOT
from tests.frameworks import accelerate_job as job

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", job.CASES)
def test_the_batches_are_those_of_accelerate_and_every_saved_state_resumes_exactly(name, tmp_path):
    job.check(name, tmp_path)


def test_on_two_ranks_too(tmp_path):
    subprocess.run([sys.executable, "-m", "tests.frameworks.accelerate_job", tmp_path], cwd=ROOT, check=True)


def test_a_tensor_dataset_is_still_gathered(monkeypatch):
    monkeypatch.setattr(data.TensorDataset, "__getitem__", None)
    loader = prepare(accelerate.Accelerator(cpu=True), DataLoader(data.TensorDataset(torch.arange(4)), 2))
    assert [batch.tolist() for (batch,) in loader] == [[0, 1], [2, 3]]


def test_a_loader_that_accelerate_has_replaced_has_no_state():
    loader = DataLoader(range(8), 2)
    next(iter(accelerate.Accelerator(cpu=True).prepare(loader)))
    with pytest.raises(RuntimeError, match="batchloom.torch.prepare"):
        loader.state_dict()


def test_skipping_batches_on_top_of_a_loaded_state_is_an_error():
    loader = prepare(accelerate.Accelerator(cpu=True), DataLoader(range(8), 2))
    assert len(list(accelerate.skip_first_batches(loader, 1))) == 3
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(RuntimeError, match="without skip_first_batches"):
        accelerate.skip_first_batches(loader, 1)


def test_what_accelerate_does_not_prepare_is_refused():
    with pytest.raises(TypeError, match="cannot use the list"):
        prepare(accelerate.Accelerator(cpu=True), [1])
