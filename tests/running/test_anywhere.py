"""Random plans on each executor, cut at random steps and resumed with other workers and ranks."""

import os
import random

import pytest

import batchloom as bl
from tests import plans
from tests.checks import exact, run_ranks, through_json

SEEDS = range(1000, 1000 + int(os.environ.get("BATCHLOOM_TEST_PLANS", 200)))


def two_epochs(dataset):
    """The batches of each epoch, and the state before each batch of the first and after its last."""
    loader = bl.DataLoader(dataset, seed=0)
    states, first = [loader.state_dict()], []
    for batch in loader:
        first.append(batch)
        states.append(loader.state_dict())
    return first, list(loader), states


@pytest.mark.parametrize("seed", SEEDS)
def test_a_resumed_run_gives_the_rest_of_the_unbroken_one(seed):
    drawn, rng = plans.batches(seed), random.Random(seed)
    print(drawn.story)
    first, second, states = two_epochs(drawn.dataset)
    for step in {0, len(first), *rng.choices(range(len(states)), k=3)}:
        loader = bl.DataLoader(plans.batches(seed).dataset if step == 0 else drawn.dataset)
        loader.load_state_dict(through_json(states[step]))
        if step < len(first) - 1:  # a state that is saved after resuming is as good
            assert exact(next(iter(loader))) == exact(first[step])
            loader.load_state_dict(through_json(loader.state_dict()))
            step += 1
        assert exact(list(loader)) == exact(first[step:])
    assert exact(list(loader)) == exact(second)


@pytest.mark.parametrize(
    ("worker_type", "seed"), [*(("thread", seed) for seed in SEEDS[::2]), *(("process", seed) for seed in SEEDS[::5])]
)
def test_workers_change_no_byte(worker_type, seed):
    drawn, rng = plans.batches(seed), random.Random(seed)
    print(drawn.story)
    first, second, states = two_epochs(drawn.dataset)
    options = {"num_workers": rng.randint(1, 3), "worker_type": worker_type, "prefetch": rng.choice([None, 1, 5])}
    with bl.DataLoader(plans.batches(seed).dataset, seed=0, **options) as loader:
        step, received = rng.randrange(len(states)), []
        state = loader.state_dict()
        for batch in loader:
            received.append(batch)
            state = loader.state_dict() if len(received) <= step else state
        assert exact(received) == exact(first)
        assert exact(list(loader)) == exact(second)
        loader.load_state_dict(through_json(states[step]))
        assert exact(list(loader)) == exact(first[step:])
    inline = bl.DataLoader(drawn.dataset)
    inline.load_state_dict(through_json(state))
    assert exact(list(inline)) == exact(first[step:])


@pytest.mark.parametrize("seed", SEEDS)
def test_every_row_comes_once_across_changes_of_world_size(seed):
    drawn, rng = plans.batches(seed), random.Random(seed)
    print(drawn.story)
    whole = list(bl.DataLoader(drawn.dataset, seed=0))
    received, state, refusal = [], None, None
    try:
        for last in (False, False, True):
            world = rng.randint(1, 4)
            left = max(0, len(whole) - len(received)) // world
            steps = None if last else rng.choice([left, rng.randint(0, left)])
            batches, state = run_ranks(drawn.dataset, world, state, steps, seed=0)
            received += batches
    except ValueError as error:
        refusal = str(error)
    if refusal is None:
        assert drawn.all_rows(received) == drawn.all_rows(whole)
    else:
        assert "last_batch='pad'" in refusal
        assert ", keep" in drawn.story
        left = len(drawn.all_rows(whole)) - len(drawn.all_rows(received))  # a run may also begin with too few
        assert left < world or len(drawn.all_rows(whole[-4:])) < 8 or drawn.rows is plans.packed_rows or len(whole) < 4
