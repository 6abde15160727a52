import numpy as np
import pytest
import torch

from batchloom.torch import DataLoader
from batchloom.torch.collation import SCALARS
from tests.checks import exact


@pytest.mark.parametrize("kind", sorted(SCALARS, key=str))
def test_numpy_scalars_collate_as_in_torch(kind):
    for samples in list(np.arange(5, dtype=kind)), [kind(1), np.float32(2.5)]:
        assert exact(list(DataLoader(samples, 3))) == exact(list(torch.utils.data.DataLoader(samples, 3)))
