"""The drop-in's stored states finish their epochs."""

import json

import pytest

from batchloom.torch import DataLoader
from tests.checks import ROOT, plain
from tests.released import drop_in_cases_2
from tests.released.drop_in_cases import LOADERS, STORED, Shared


def test_a_state_without_workers():
    stored = json.loads((ROOT / "tests" / "golden" / "torch-state-1.json").read_text())
    loader = DataLoader(range(20), 4, shuffle=True)
    loader.load_state_dict(stored["state"])
    assert plain(list(loader)) == stored["rest"]


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_with_workers(name):
    stored, loader = json.loads(STORED.read_text())[name], LOADERS[name][0]()
    loader.load_state_dict(stored["state"])
    assert plain(list(loader)) == stored["rest"]


@pytest.mark.parametrize("name", drop_in_cases_2.LOADERS)
def test_a_state_of_version_2_with_its_draws(name):
    stored, loader = json.loads(drop_in_cases_2.STORED.read_text())[name], drop_in_cases_2.LOADERS[name]()
    loader.load_state_dict(stored["state"])
    assert plain(list(loader)) == stored["rest"]


@pytest.mark.filterwarnings("error:this state")
def test_a_later_epoch_of_a_stream_on_persistent_workers_says_if_version_1_saved_too_little():
    stored = json.loads((ROOT / "tests" / "golden" / "torch-persistent-stream-states-1.json").read_text())

    def rest(name):
        loader = DataLoader(Shared(name == "shuffling"), 4, num_workers=2, persistent_workers=True)
        loader.load_state_dict(stored[name]["state"])
        return plain(list(loader))

    assert rest("in order") == stored["in order"]["rest"]
    with pytest.warns(UserWarning, match="lacks the generators"):
        rest("shuffling")
