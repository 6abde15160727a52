"""An operation that is written here alone, and that the traps, paging and resuming treat rightly by its facts."""

from dataclasses import field

import pytest

import batchloom as bl
from batchloom.dataset import dataset_of, plan_of
from batchloom.plan.facts import Access, By, Facts, Gives, Neighbours
from batchloom.plan.node import UNSIGNED, Seeded, Unary, count_of, node
from tests.checks import assert_runs_anywhere
from tests.plans import written


@node
class Stutter(Unary):
    """Every row, and then `extra` more of it."""

    kind = "stutter"
    extra: int
    remark: str = field(default="", metadata=UNSIGNED)

    @property
    def facts(self):
        return Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, Neighbours.KEPT, self.extra > 0, self.pages, None)

    def pages(self, pages):
        return pages._replace(edges=pages.edges * (self.extra + 1))

    def length(self):
        return count_of(self.parent) * (self.extra + 1)

    def read(self, positions):
        return self.parent.read(positions.redrawn(positions.numbers // (self.extra + 1)))


@node
class Rotate(Unary, Seeded):
    """All rows, from another start in each epoch."""

    kind = "rotate"
    facts = Facts(Access.AT_RANDOM, Gives.SAME, By.SEED | By.EPOCH, Neighbours.KEPT, False, None, None)
    seed: int | None = None

    def read(self, positions):
        start = (self.key + positions.epoch) % count_of(self)
        return self.parent.read(positions.at((positions.numbers + start) % count_of(self)))


def added(kind, dataset, *options):
    return dataset_of(kind(plan_of(dataset), *options))


NUMBERS = bl.Dataset.range(60)


def test_the_traps_go_by_its_facts():
    assert len(added(Stutter, NUMBERS, 0).split([0.5, 0.5])[0]) == 30
    for mistake, text in [
        (lambda: added(Stutter, NUMBERS, 1).split([0.5, 0.5]), r"split\(\) after stutter\(\) could put copies"),
        (lambda: added(Stutter, NUMBERS.split([0.5, 0.5])[0], 1).window(3), "were not neighbours"),
        (lambda: added(Rotate, NUMBERS, 1).skip(1), r"after rotate\(\) would pick other samples in every epoch"),
        (lambda: added(Rotate, NUMBERS, 1).cache(), r"Put cache\(\) before rotate\(\)"),
        (lambda: bl.DataLoader(added(Rotate, NUMBERS), shard=(0, 2)), r"rotate\(\) with no seed"),
    ]:
        with pytest.raises(ValueError, match=text):
            mistake()


def test_a_shuffle_after_it_keeps_to_the_pages_of_a_large_file():
    rows = added(Stutter, bl.read(written(900), budget=1 << 16), 1)
    ids = [row["id"] for row in rows.shuffle(seed=0)]
    assert sorted(ids) == sorted(2 * list(range(900)))
    assert len(set(ids[:200])) < 130  # a full shuffle would seldom bring both copies so soon


def test_a_state_matches_its_fields_unless_they_opt_out():
    assert_runs_anywhere(added(Rotate, added(Stutter, NUMBERS, 1)).batch(4), list)
    state = bl.DataLoader(added(Stutter, NUMBERS, 1, "a")).state_dict()
    bl.DataLoader(added(Stutter, NUMBERS, 1, "b")).load_state_dict(state)
    with pytest.raises(ValueError, match=r"(?s)stutter\(1\).*stutter\(2\)"):
        bl.DataLoader(added(Stutter, NUMBERS, 2)).load_state_dict(state)


def test_facts_cannot_be_left_out():
    @node
    class Silent(Unary):
        kind = "silent"

    with pytest.raises(NotImplementedError, match="Silent must state its facts"):
        added(Silent, NUMBERS)
    with pytest.raises(TypeError, match="copies"):
        Facts(Access.AT_RANDOM, Gives.SAME, By.POSITION, Neighbours.KEPT, pages=None, pairing=None)
