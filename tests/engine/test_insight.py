"""explain(), repr and stats(). The clock is the test's own, so nothing here depends on the machine's speed."""

import pytest

import batchloom as bl
from batchloom import Dataset


def tokenise(text):
    raise AssertionError("describing a plan must not run it")


PLAN = bl.ArrayDataset(["a"] * 1000).map(tokenise).shuffle(seed=3).filter(bool, batched=True).padded_batch(8)


def test_repr_is_the_plan_on_one_line():
    assert repr(PLAN) == (
        "<Dataset: source > map(tokenise) > shuffle(seed=3) > filter(bool) > padded_batch(8); unknown length>"
    )
    assert (
        repr(Dataset.zip(Dataset.range(4), ["a", "b"]).batch(2)) == "<Dataset: zip(range, source) > batch(2); 1 batch>"
    )


def test_explain_says_how_each_stage_runs():
    assert [" ".join(line.split()) for line in PLAN.explain().splitlines()[1:]] == [
        "source 1,000 samples indexed by block",
        "map(tokenise) 1,000 samples indexed your code per sample, on workers if any",
        "shuffle(seed=3) 1,000 samples indexed on positions alone",
        "filter(bool) unknown length stream your code by block, on workers if any",
        "padded_batch(8) unknown length stream by block",
    ]


@pytest.fixture
def spend(monkeypatch):
    now = [1.0]
    for module in (
        "runtime.meter",
        "blocks.scope",
        "blocks.stages.per_sample",
        "blocks.stages.collate",
        "sources.generators",
    ):
        monkeypatch.setattr(f"batchloom.{module}.perf_counter", lambda: now[0])
    monkeypatch.setenv("BATCHLOOM_THREADS", "4")
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_stats_charge_each_stage_its_own_time(spend):
    def slow(x):
        return spend(3) or x

    def quick(x):
        return spend(1) or x

    loader = bl.DataLoader(Dataset.range(10).map(slow).map(quick), 5, collate_fn=quick)
    assert loader.stats().steps == 0
    for _ in loader:
        spend(21)
    stats = loader.stats()
    assert stats[:3] == (2, 84, 0.5)
    assert stats.stages == {"map(slow)": 30, "map(quick)": 10, "collate_fn(quick)": 2, "reading and batching": 0}
    assert stats.advice == "Pass num_workers=4 to share map(slow) among the cores."
    assert "waited 50%" in str(stats)


@pytest.mark.parametrize(("step", "advice"), [(1000, "keeps up"), (0, "one reader")])
def test_advice(spend, step, advice):
    loader = bl.DataLoader(Dataset.from_generator(lambda: (spend(1) or x for x in range(4))), 2)
    for _ in loader:
        spend(step)
    assert advice in loader.stats().advice


def test_time_on_workers_is_counted():
    with bl.DataLoader(Dataset.range(100).map(abs), 10, num_workers=1) as loader:
        list(loader)
        assert loader.stats().stages["map(abs)"] > 0
