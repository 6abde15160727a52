"""Splits that would leak, datasets that would fall out of step, and draws that would repeat."""

import random

import numpy as np
import pytest
import torch

import batchloom as bl
from batchloom import Dataset
from tests.checks import plain, through_json
from tests.plans import written

NUMBERS = Dataset.range(100)
SERIES = Dataset.from_tensor_slices({"t": np.arange(120), "series": np.arange(120) // 20})
SHARES = [0.8, 0.2]


def noise(value, rng):
    return rng.random()


def stream(items):
    return Dataset.from_generator(lambda: items)


class Own(bl.Dataset):
    def __len__(self):
        return 100

    def __getitem__(self, index):
        return index


COPYING = {
    "window": lambda: Dataset.range(1000).window(10),
    "repeat": lambda: NUMBERS.repeat(2),
    "repeat_each": lambda: NUMBERS.repeat_each(2),
    "mix": lambda: Dataset.mix([Dataset.range(3), NUMBERS], seed=0),
    "flat_map": lambda: NUMBERS.flat_map(lambda x: [x, -x]),
    "select": lambda: NUMBERS.select([*range(50)] * 2),
    "concatenate": lambda: NUMBERS.concatenate(NUMBERS.map(abs)),
    "zip": lambda: Dataset.zip(NUMBERS, NUMBERS.skip(1)),
    "unbatch": lambda: bl.ArrayDataset(np.zeros((9, 9))).unbatch(),
    "pack": lambda: bl.ArrayDataset([{"x": [1] * 9}] * 9).pack(4, overlong="split"),
}


@pytest.mark.parametrize("kind", COPYING)
@pytest.mark.parametrize("after", [lambda ds: ds, lambda ds: ds.map(str).cache()])
def test_a_split_of_copies_is_refused_unless_that_is_meant(kind, after):
    with pytest.raises(ValueError, match=rf"after {kind}\(\).*leak.*group=.*allow_leaks=True"):
        after(COPYING[kind]()).split(SHARES)
    parts = after(COPYING[kind]()).split(SHARES, allow_leaks=True)
    assert sum(len(list(part)) for part in parts) == len(list(COPYING[kind]()))


def test_the_same_data_is_known_when_it_is_opened_twice():
    array, own = np.arange(50), Own()
    for twins in [(bl.ArrayDataset(array), bl.ArrayDataset(array)), (own, own), map(bl.read, [written(50)] * 2)]:
        with pytest.raises(ValueError, match="leak"):
            Dataset.concatenate(*twins).split(SHARES)


def test_a_split_that_cannot_leak_is_allowed():
    train, valid = NUMBERS.split(SHARES)
    generated = stream(range(100))
    for dataset in [
        train.concatenate(valid),
        Dataset.range(1000).window(10, 10),
        Dataset.mix([Dataset.range(50), Dataset.range(50)], seed=0),
        Dataset.zip(generated, generated.map(str)).enumerate(),
        NUMBERS.batch(7).unbatch(),
        Dataset.range(4).interleave(lambda n: Dataset.range(25 * n, 25 * n + 25), 2),
    ]:
        assert [len(list(part)) for part in dataset.split(SHARES)] == [80, 20]


def test_a_group_must_keep_the_copies_together():
    train, valid = SERIES.repeat(2).split(SHARES, group="t")
    assert not set(train.column("t")) & set(valid.column("t"))
    windows = SERIES.window(5, group="series").map(lambda row: {"first": int(row["series"][0])}, merge=True)
    assert sum(map(len, windows.split(SHARES, group="first"))) == 6 * 16
    with pytest.raises(ValueError, match="group= does not keep them together"):
        SERIES.repeat(2).enumerate().split(SHARES, group=0)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: NUMBERS.shuffle(seed=0).select(range(80)),
        lambda: NUMBERS.shuffle(seed=0)[[1, 2]],
        lambda: NUMBERS.sample(200, seed=0).split(SHARES),
        lambda: NUMBERS.shuffle(seed=0).kfold(2),
        lambda: NUMBERS.random_map(noise, seed=0).filter(lambda x: x < 0.5).split(SHARES),
        lambda: NUMBERS.random_map(noise, seed=0).filter(lambda x: x < 0.5).skip(5),
        lambda: list(Dataset.range(3).interleave(lambda n: NUMBERS.shuffle(), 2).split(SHARES)[0]),
        lambda: list(Dataset.range(3).interleave(lambda n: NUMBERS.shuffle(), 2).skip(5).skip_errors()),
        lambda: list(NUMBERS.interleave(lambda x: [x, -x], 2).split(SHARES)[0]),
        lambda: list(map(list, Dataset.from_generator(lambda: random.sample(range(99), 99)).split(SHARES))),
    ],
)
def test_picking_by_place_in_an_order_that_changes_is_refused(mistake):
    with pytest.raises(ValueError, match="validation data would leak"):
        mistake()


def test_what_picks_nothing_out_is_allowed_after_a_shuffle():
    endless = NUMBERS.shuffle(seed=1).repeat()
    assert list(endless.skip(100).take(5)) == list(endless.take(105))[100:]
    assert set(NUMBERS.shuffle(seed=1)[99::-1]) == set(range(100))


def test_windows_need_neighbours():
    for part in NUMBERS.split(SHARES)[0], stream(range(99)).split(SHARES)[0].map(int), NUMBERS.kfold(2)[0][0].sort(int):
        with pytest.raises(ValueError, match="shuffle=False"):
            part.window(6)
    assert plain(NUMBERS.split(SHARES, shuffle=False)[1].window(3)[0]) == [80, 81, 82]
    train = SERIES.split([0.5, 0.5], group="series")[0]
    for part in train, train.map(dict).filter(bool):
        windows = [row["t"].tolist() for row in part.window(6, group="series")]
        starts = [t for t in sorted(train.column("t")) if t % 20 <= 14]
        assert windows == [list(range(t, t + 6)) for t in starts]
    for mistake in lambda: train.window(6), lambda: train.cache().window(6, group="series"):
        with pytest.raises(ValueError, match="the same group="):
            mistake()


def test_datasets_that_one_seed_would_not_keep_in_step_are_refused():
    large, small = bl.read(written(900), budget=1 << 16), bl.read(written(900))
    for change in lambda ds: ds.shuffle(seed=1), lambda ds: ds.split(SHARES)[0]:
        with pytest.raises(ValueError, match=r"zip\(\) first"):
            Dataset.zip(change(large), change(small))
        for twin in large, small:
            assert all(one == other for one, other in Dataset.zip(change(twin), change(twin.map(dict))))
    assert len(Dataset.zip(large.shuffle(seed=1), small.shuffle(seed=2))) == 900


def test_texts_with_blank_lines_stay_in_step_or_are_refused(tmp_path):
    def text(content, **options):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.txt").write_text(content)
        return bl.read(path, **options)

    for other in text("A\nB\nC\n"), text("A\nB\n\nC\n"), bl.ArrayDataset([1, 2, 3]):
        with pytest.raises(ValueError, match="keep_blank=True"):
            Dataset.zip(text("a\n\nc\n"), other)
    assert list(Dataset.zip(text("a\n\nc\n"), text("A\n\nC\n\n"))) == [("a", "A"), ("c", "C")]
    assert list(Dataset.zip(text("a\n\nc\n", keep_blank=True), text("A\nB\nC\n")))[2] == ("c", "C")


@pytest.mark.parametrize("source", [NUMBERS, stream(range(100))])
def test_each_use_of_a_sample_has_its_own_draws(source):
    free, given = source.shuffle(9).enumerate().random_map(noise, field=0), source.random_map(noise, seed=0)
    for (one, number), (other, twin) in bl.DataLoader(Dataset.zip(free, free), seed=0):
        assert one != other
        assert number == twin
    assert all(one == other for one, other in Dataset.zip(given, source.map(str).random_map(noise, seed=0)))
    assert all(one == other for one, other in Dataset.zip(given, given))
    assert len(set(given.concatenate(given))) == len(set(given.repeat_each(2))) == 200
    chained = given.random_map(lambda first, rng: (first, rng.random()), seed=0)
    assert [first for first, _ in chained] == list(given)
    assert abs(np.corrcoef(*zip(*chained, strict=True))[0, 1]) < 0.4


def test_draws_that_a_zip_cannot_match_up_are_refused():
    once, kept = NUMBERS.random_map(noise, seed=0), NUMBERS.random_map(noise).filter(lambda x: x < 0.5)
    with pytest.raises(ValueError, match="a seed that no other stage has"):
        Dataset.zip(once, once.random_map(noise, seed=0))
    with pytest.raises(ValueError, match="other rows on each side"):
        Dataset.zip(kept, kept)
    with pytest.raises(ValueError, match=r"after repeat_each\(\), or just before it"):
        kept.repeat_each(2)


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        return self.inner[index]


WRAPPERS = {
    "own": Wrapper,
    "concat": lambda inner: torch.utils.data.ConcatDataset([inner]),
    "subset": lambda inner: torch.utils.data.Subset(inner, range(20)),
    "generator": lambda inner: Dataset.from_generator(lambda: (inner[index] for index in range(20))),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("batch_size", [None, 4])
def test_a_wrapped_dataset_draws_anew_in_each_epoch_and_keeps_its_order(wrap, batch_size):
    def epochs(state=None, **options):
        inner = Dataset.range(20).shuffle(seed=0).random_map(lambda x, rng: x + rng.random())
        loader = bl.DataLoader(wrap(inner), batch_size, seed=5, **options)
        if state is not None:
            loader.load_state_dict(through_json(state))
        return np.hstack(list(loader)).tolist(), loader.state_dict(), np.hstack(list(loader)).tolist()

    first, state, second = epochs()
    assert len({*first, *second}) == 40
    assert list(map(int, first)) == list(map(int, second))
    assert epochs(num_workers=2, worker_type="thread")[::2] == (first, second)
    assert epochs(state)[0] == second


def test_a_wrapper_that_reads_twice_gets_two_draws_and_given_seeds_agree():
    class Views(Wrapper):
        def __getitem__(self, index):
            return self.inner[index], self.inner[index], twin[index]

    twin = NUMBERS.random_map(noise, seed=1)
    views = list(Dataset.from_sequence(Views(NUMBERS.random_map(noise, seed=1))).repeat(2))
    assert all(first == other != second for first, second, other in views)
    assert len(set(views)) == 200


class Flagged:
    def __init__(self):
        self.items = iter(range(5))

    def __iter__(self):
        self.started = True
        return self

    def __next__(self):
        return next(self.items)


class Rewinding(Flagged):
    def __iter__(self):
        self.items = iter(random.sample(range(5), 5))
        return self


def wrapping_a_spent_one():
    spent = iter(range(5))
    return Dataset.from_generator(lambda: (x for x in spent))


@pytest.mark.parametrize("make", [Flagged, wrapping_a_spent_one])
def test_an_iterator_that_cannot_start_again_is_an_error(make):
    loader = bl.DataLoader(make())
    assert list(loader) == [0, 1, 2, 3, 4]
    with pytest.raises(RuntimeError, match="cannot start again"):
        list(loader)


def test_an_iterator_of_the_users_survives_a_peek_and_is_not_continued_after_a_break():
    for make in Flagged, Rewinding:
        loader = bl.DataLoader(make())
        loader.peek()
        assert sorted(loader) == [0, 1, 2, 3, 4]
    assert sorted(loader) == [0, 1, 2, 3, 4]
    next(iter(loader := bl.DataLoader(Flagged())))
    with pytest.raises(RuntimeError, match="cannot start again"):
        list(loader)


def test_an_epoch_that_the_user_sets_on_a_stream_is_kept():
    import datasets

    def make():
        return datasets.Dataset.from_dict({"n": range(50)}).to_iterable_dataset(5).shuffle(seed=0, buffer_size=20)

    told, ours = make(), make()
    orders = [told.set_epoch(epoch) or list(told) for epoch in range(9)]
    loader = bl.DataLoader(ours)
    assert [list(loader), list(loader), list(bl.DataLoader(ours))] == [orders[0], orders[1], orders[0]]
    for epoch in 7, 7, 3:
        ours.set_epoch(epoch)
        assert list(loader) == orders[epoch]
    ours.set_epoch(7)
    assert list(Dataset.from_generator(lambda: ours).repeat(2)) == orders[7] + orders[8]


def test_each_series_may_be_split_by_time():
    past, future = SERIES.split(SHARES, shuffle=False, stratify="series")
    for group in "series", lambda row: row["series"]:
        runs = [run["t"] % 20 for run in (past if group == "series" else SERIES).window(4, group=group)]
        assert all((np.diff(run) == 1).all() for run in runs)
        assert len(runs) == 6 * (13 if group == "series" else 17)
    assert min(row["t"] % 20 for row in future) == 16
    assert len(list(stream(list(SERIES)).window(4, group=group))) == 6 * 17
    with pytest.raises(ValueError, match="not neighbours"):
        past.window(4)


def test_a_stream_is_not_paired_with_indexed_data_in_another_order():
    numbers = stream(range(100))
    with pytest.raises(ValueError, match="pair the wrong rows"):
        Dataset.zip(numbers.shuffle(1000, seed=1), NUMBERS.shuffle(seed=1))
    with pytest.raises(ValueError, match="pair the wrong rows"):
        Dataset.zip(numbers.split(SHARES)[0], NUMBERS.split(SHARES)[0])


def test_blank_lines_matter_only_where_rows_would_be_shifted(tmp_path):
    for name, text in {"a": "a\n\nb\nc\n", "b": "1\n2\n3\n", "c": "1\n2\n3\n4\n"}.items():
        (tmp_path / f"{name}.txt").write_text(text)
    a, b, c = (bl.read(tmp_path / f"{name}.txt") for name in "abc")
    assert list(Dataset.zip(a, b)) == [("a", "1"), ("b", "2"), ("c", "3")]
    assert len(list(Dataset.zip(a.shuffle().repeat(), c.shuffle()))) == 4


def test_objects_of_a_generator_that_shuffles_itself_are_told_apart():
    class Sample:
        def __init__(self, number):
            self.number = number

    train = Dataset.from_generator(lambda: map(Sample, random.sample(range(100), 100))).split(SHARES)[0]
    list(train)
    with pytest.raises(ValueError, match="same samples in the same order"):
        list(train)


def test_a_cached_stream_is_split_as_indexed_data():
    cached = Dataset.from_sequence([0, 50]).interleave(lambda start: Dataset.range(start, start + 50), 2).cache()
    assert sorted(number for part in cached.split(SHARES) for number in part) == list(range(100))
    numbers = stream(range(100))
    pairs = Dataset.zip(numbers.map(str).cache(), numbers.map(abs))
    assert sorted(number for part in pairs.split(SHARES) for _, number in part) == list(range(100))


@pytest.mark.parametrize("wrap", [lambda data: [data, data], lambda data: [data]], ids=["ConcatDataset", "Subset"])
def test_the_drop_in_draws_from_a_wrapped_dataset_as_torchs_loader_does(wrap):
    from batchloom.torch import DataLoader

    parts = wrap(Dataset.range(6).random_map(noise, seed=0))
    wrapped = torch.utils.data.ConcatDataset(parts) if parts[1:] else torch.utils.data.Subset(parts[0], range(6))

    def epochs(kind):
        torch.manual_seed(0)
        loader = kind(wrapped, 3)
        return [[batch.tolist() for batch in loader] for _ in range(2)]

    assert epochs(DataLoader) == epochs(torch.utils.data.DataLoader)
