"""What any format version stored still opens, and a state finishes its epoch with the samples that it had left."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import batchloom as bl
from tests.checks import exact, run_ranks
from tests.released import cases

STATES, STATES_2 = (json.loads((cases.GOLDEN / f"more-states-{version}.json").read_text()) for version in (1, 2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATCHLOOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield cases.unpacked(tmp_path_factory.mktemp("files"))


def test_every_case_is_stored():
    assert list(STATES) == list(STATES_2) == list(cases.plans(Path()))


@pytest.mark.parametrize("name", STATES)
@pytest.mark.parametrize("states", [STATES, STATES_2], ids=["1", "2"])
def test_a_state_finishes_its_epoch(folder, name, states):
    make, world, _ = cases.plans(folder)[name]
    assert cases.summary(run_ranks(make(), world, states[name]["state"], seed=3)[0]) == states[name]["rest"]


@pytest.mark.parametrize("name", [name for name in STATES if name != "last steps"])
def test_that_epoch_may_be_saved_again_and_finished_on_other_ranks(folder, name):
    make = cases.plans(folder)[name][0]
    head, state = run_ranks(make(), 2, STATES[name]["state"], steps=2, seed=3)
    assert cases.summary(head + run_ranks(make(), 1, state, seed=3)[0]) == STATES[name]["rest"]


@pytest.mark.parametrize("stored", sorted(cases.GOLDEN.glob("cache-*-*.bin")), ids=lambda path: path.stem)
def test_a_cache_opens_in_place(tmp_path, stored):
    name = stored.stem.rpartition("-")[2]
    if name in ("code", "generator") and sys.version_info[:2] != (3, 11):
        pytest.skip("its fingerprint holds the bytecode of Python 3.11")
    shutil.copy(stored, tmp_path / "batchloom.cache")
    assert exact(list(cases.CACHES[name](tmp_path))) == exact(list(cases.CACHES[name](None)))
    assert (tmp_path / "batchloom.cache").read_bytes() == stored.read_bytes()


def test_a_batched_filter_sees_gaps_as_it_did_until_that_epoch_ends(tmp_path):
    (path := tmp_path / "a.csv").write_text("id,x\n" + "".join(f"{n},{'' if n % 4 == 0 else 0.5}\n" for n in range(40)))
    loader = bl.DataLoader(bl.read(path).filter(lambda rows: [x is not None for x in rows["x"]], batched=True).batch(2))
    loader.load_state_dict(json.loads((cases.GOLDEN / "gaps-state-1.json").read_text()))
    assert [number for batch in loader for number in batch["id"]] == [n for n in range(8, 40) if n % 4]
