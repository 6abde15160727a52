"""What a state must match, passes inside passes, and counting, skipping and tracing steps."""

import random
import shutil
from itertools import islice

import numpy as np
import pytest

import batchloom as bl
from batchloom import Dataset, Pad
from tests.checks import plain, through_json
from tests.plans import written

RAGGED = bl.ArrayDataset([[n] * (1 + n * 7 % 40) for n in range(400)])


def resumed(saved, other, steps=3):
    loader, resumed = bl.DataLoader(saved, seed=0), bl.DataLoader(other)
    list(islice(batches := iter(loader), steps))
    resumed.load_state_dict(through_json(loader.state_dict()))
    return plain(resumed), plain(list(batches))


def test_a_state_is_refused_where_an_option_changes_which_rows_come_where():
    with pytest.raises(ValueError, match="another plan"):
        resumed(RAGGED.bucket_batch(max_tokens=256), RAGGED.bucket_batch(max_tokens=256, pad=Pad(multiple=16)))
    found, expected = resumed(RAGGED.padded_batch(8), RAGGED.padded_batch(8, Pad(multiple=16)))
    assert [[row[0] for row in batch] for batch in found] == [[row[0] for row in batch] for batch in expected]


def test_files_are_known_by_their_order_and_not_by_their_folder(tmp_path):
    for folder in "here", "there":
        for name, first in ("a", 100), ("b", 150):
            (tmp_path / folder / name).mkdir(parents=True)
            shutil.copy(written(50, first), tmp_path / folder / name / "part.jsonl")

    def read(folder, names):
        return bl.read([tmp_path / folder / name / "part.jsonl" for name in names])

    found, expected = resumed(read("here", "ab"), read("there", "ab"))
    assert found == expected
    for order in (
        lambda names: read("here", names),
        lambda names: read("here", names[0]).concatenate(read("here", names[1])),
    ):
        with pytest.raises(ValueError, match="other data"):
            resumed(order("ab"), order("ba"))


def test_the_budget_counts_only_where_it_changes_the_order(tmp_path):
    def read(budget):
        return bl.read(written(900), budget=budget)

    for other in 1 << 17, 1 << 30:
        found, expected = resumed(*(read(each).cache(tmp_path).shuffle(seed=0) for each in (1 << 16, other)))
        assert found == expected
        with pytest.raises(ValueError, match="another plan"):
            resumed(read(1 << 16).shuffle(seed=0), read(other).shuffle(seed=0))


@pytest.mark.parametrize("make", [int, lambda n: {"ids": [n, 1], "x": np.full(3, n)}, lambda n: (str(n), b"")])
@pytest.mark.parametrize("steps", [4, 100])
def test_a_generator_that_gives_another_order_is_not_resumed(make, steps):
    def generated(seed):
        return Dataset.from_generator(lambda: map(make, random.Random(seed).sample(range(2000), 2000))).batch(10)

    found, expected = resumed(generated(0), generated(0), steps)
    assert found == expected
    with pytest.raises(ValueError, match="gives other items.*Give it a seed"):
        resumed(generated(None), generated(None), steps)


@pytest.mark.parametrize("inside", [lambda loader: next(iter(loader)), list])
@pytest.mark.parametrize("at", [0, 3])
def test_a_state_describes_the_outer_pass(inside, at):
    def make():
        return bl.DataLoader(range(10), shuffle=True, seed=0)

    unbroken, loader, states = make(), make(), []
    first, second = list(unbroken), list(unbroken)
    for step, element in enumerate(loader):
        assert element == first[step]
        if step == at:
            inside(loader)
        assert loader.epoch == 0
        states.append(loader.state_dict())
    assert list(loader) == second
    for step, state in enumerate(states, 1):
        (other := make()).load_state_dict(state)
        assert [list(other), list(other)] == [first[step:], second]
    loader = make()
    for _ in loader:
        inside(loader)
        break
    assert loader.state_dict() == states[0]


def test_an_iterator_that_is_merely_kept_holds_no_later_epoch_back():
    loader = bl.DataLoader(range(30), shuffle=True, seed=0)
    next(kept := iter(loader))
    orders = {tuple(loader)}
    assert (loader.state_dict()["step"], loader.epoch) == (0, 2)
    assert len(orders | {tuple(loader) for _ in range(2)}) == 3
    assert loader.state_dict()["epoch"] == loader.epoch == 4
    del kept
    assert loader.epoch == 4


def test_steps_and_skip_leave_the_payload_unread():
    read = []
    rows = Dataset.from_tensor_slices({"ids": list(RAGGED), "n": range(400)}).map(
        lambda n: read.append(n) or n, field="n"
    )
    for batches in rows.shuffle().padded_batch(8), rows.shuffle().bucket_batch(max_tokens=100, by="ids"):
        whole, loader = plain(bl.DataLoader(batches, seed=0)), bl.DataLoader(batches, seed=0)
        read.clear()
        assert loader.steps() == len(whole)
        loader.skip(len(whole) - 1)
        assert not read
        assert plain(loader) == whole[-1:]


def test_skip_inside_the_loop_and_in_endless_loaders():
    loader, seen = bl.DataLoader(range(10)), []
    for number in loader:
        seen.append(number)
        if number == 2:
            loader.skip(5)
            assert loader.state_dict()["step"] == 8
    assert (seen, loader.epoch) == ([0, 1, 2, 8, 9], 1)
    loader.skip(10**7 + 3)
    assert (loader.epoch, next(iter(loader))) == (10**6 + 1, 3)
    endless = bl.DataLoader(Dataset.range(7).repeat(), 2)
    endless.skip(10**6)
    assert plain(next(iter(endless))) == [2, 3]
    with pytest.raises(ValueError, match="without end"):
        endless.steps()


def test_counting_does_not_use_up_an_iterator():
    loader = bl.DataLoader(iter(range(3000)), 7)
    assert loader.steps() == 429
    assert np.concatenate(list(loader)).tolist() == list(range(3000))


def test_origins_name_the_source_the_index_and_the_line():
    path = written(30)
    files = bl.read(path).map(lambda row: row["id"]).filter(lambda n: n % 2).cache()
    loader = bl.DataLoader(
        Dataset.mix([files.shuffle(), bl.ArrayDataset(np.arange(100, 115))], seed=0).batch(4), seed=0
    )
    for _ in range(2):
        for step, batch in enumerate(loader):
            expected = [(0, n, f"{path}, line {n + 1}") if n < 100 else (1, n - 100, None) for n in batch.tolist()]
            assert [(each.source, each.index, each.where) for each in loader.origins(step)] == expected
    with pytest.raises(IndexError, match="no step 8: this rank takes 8"):
        loader.origins(8)
    inner = bl.DataLoader(bl.ArrayDataset([str(path)]).interleave(bl.read, 1).batch(2))
    assert [each.where for each in inner.origins(1)] == [f"{path}, line 3", f"{path}, line 4"]


class Lines:
    def __init__(self):
        self.lines = iter(range(10))

    def __iter__(self):
        yield from self.lines


@pytest.mark.parametrize("look", ["peek", "skip", "cache"])
@pytest.mark.parametrize("wrapper", ["generator", "map", "attribute"])
def test_a_look_takes_nothing_from_under_a_wrapper(wrapper, look, tmp_path):
    lines = iter(range(10))
    made = {
        "generator": lambda: (line for line in lines),
        "map": lambda: map(abs, lines),
        "attribute": Lines().__iter__,
    }
    dataset = Dataset.from_generator(made[wrapper])
    loader = bl.DataLoader(dataset.cache(tmp_path, key="k") if look == "cache" else dataset)
    loader.skip(2) if look == "skip" else loader.peek()
    assert list(loader) == list(range(2 * (look == "skip"), 10))


def test_a_stream_that_counts_its_epochs_from_one_moves_on():
    class Stream:
        epoch = 1

        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            yield self.epoch

    loader = bl.DataLoader(Stream())
    assert [*loader, *loader, *loader] == [1, 2, 3]
