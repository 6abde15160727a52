"""Random plans against their plain-list models."""

import os
import random

import pytest

import batchloom as bl
from tests import plans
from tests.checks import exact

SEEDS = range(int(os.environ.get("BATCHLOOM_TEST_PLANS", 300)))


def known_length(dataset):
    try:
        return len(dataset)
    except TypeError:
        return None


@pytest.mark.parametrize("seed", SEEDS)
def test_any_plan_matches_its_plain_list_model(seed):
    drawn = plans.batches(seed, [*plans.OPERATIONS, plans.shard])
    case, arrange = drawn.case, list if drawn.ordered else sorted
    print(drawn.story)
    length, steps = known_length(case.dataset), known_length(drawn.dataset)
    loader = bl.DataLoader(drawn.dataset)
    for epoch in range(2):
        expected, batches = case.model(epoch), list(loader)
        assert plans.ids(case.dataset, epoch) == expected
        assert arrange(number for number, _ in drawn.all_rows(batches)) == arrange(expected)
        assert length in (None, len(expected))
        assert steps in (None, len(batches))
    if case.indexed:
        assert len(case.dataset) == len(case.model(0))
        first = list(case.dataset)
        for index in random.Random(seed).sample(range(len(first)), min(3, len(first))):
            assert exact(case.dataset[index]) == exact(first[index])


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_no_result_depends_on_where_blocks_begin(seed, monkeypatch):
    dataset = plans.batches(seed).dataset
    expected = exact(list(bl.DataLoader(dataset)))
    monkeypatch.setattr("batchloom.plan.node.SCAN_ROWS", 1 + seed % 11)
    monkeypatch.setattr("batchloom.runtime.runner.TASK_SAMPLES", 1 + seed % 7)
    assert exact(list(bl.DataLoader(dataset))) == expected
