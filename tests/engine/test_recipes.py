"""Random plans whose samples say which source rows they are made of."""

import os
import random
from itertools import islice

import pytest

import batchloom as bl
from tests import recipes
from tests.checks import exact, through_json
from tests.recipes import built, roots

SEEDS = range(int(os.environ.get("BATCHLOOM_TEST_PLANS", 100)))
REPLAYABLE = recipes.SOURCES[:-1]
pytestmark = pytest.mark.filterwarnings("ignore:.*read in random order")


def shared_by_parts(seed):
    """The source rows that several parts have in any of three epochs, or None if the split was refused."""
    rng = random.Random(seed)
    print(recipe := recipes.drawn(rng))
    options = rng.choice([{}, {}, {"shuffle": False}, {"stratify": "key"}])
    try:
        parts = built(recipe).kfold(3)[1] if seed % 5 == 0 else built(recipe).split([0.7, 0.3], **options)
        loaders = [bl.DataLoader(part) for part in parts]
        train, valid = ({root for _ in range(3) for root in roots(loader)} for loader in loaders)
    except (ValueError, TypeError) as error:
        assert "would leak" in str(error) or "needs random access" in str(error)
        return None
    return train & valid


@pytest.mark.parametrize("seed", SEEDS)
def test_the_parts_of_a_split_share_no_source_row_or_it_is_refused(seed):
    assert not shared_by_parts(seed)


def test_both_outcomes_of_a_split_are_drawn():
    outcomes = [shared_by_parts(seed) is None for seed in range(12)]
    assert 3 <= sum(outcomes) <= 9


@pytest.mark.parametrize("seed", SEEDS)
def test_a_state_is_refused_by_a_changed_plan_or_gives_each_remaining_sample_once(seed):
    rng = random.Random(seed)
    recipe = recipes.drawn(rng, REPLAYABLE, ending=True)
    print(recipe, other := recipes.changed(recipe, rng), sep="\n")
    loader = bl.DataLoader(built(recipe), seed=0)
    list(islice(batches := iter(loader), rng.randint(1, max(1, loader.steps() - 1))))
    state, rest = through_json(loader.state_dict()), roots(batches)
    same = bl.DataLoader(built(recipe))
    same.load_state_dict(state)
    assert roots(same) == rest
    try:
        resumed = bl.DataLoader(built(other))
        resumed.load_state_dict(state)
    except (ValueError, TypeError, IndexError):
        return
    assert roots(resumed) == rest


@pytest.mark.parametrize("seed", SEEDS)
def test_steps_skip_and_origins_tell_what_the_passes_give(seed):
    rng = random.Random(seed)
    print(recipe := recipes.drawn(rng, REPLAYABLE, ending=True))
    options = {"seed": 0, **rng.choice([{}, {"shard": (1, 2), "last_batch": "discard"}])}
    loader = bl.DataLoader(built(recipe), **options)
    counted, first, second = loader.steps(2), list(loader), list(loader)
    assert counted == len(first) + len(second)
    if not first:
        return
    loader, step = bl.DataLoader(built(recipe), **options), rng.randrange(len(first))
    if not any(name == "interleave" for name, _ in recipe):  # the samples of an inner dataset are its own
        assert {origin.index for origin in loader.origins(step)} == set(roots([first[step]]))
    loader.skip(steps := rng.randint(1, counted))
    rest = (first + second)[steps : len(first) if steps <= len(first) else None]
    assert loader.steps() == len(rest)
    assert exact(list(loader)) == exact(rest)
