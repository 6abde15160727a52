"""What a node says of itself. Checks, paging and saved states fold over these, and know no operation."""

from collections.abc import Callable, Hashable
from enum import Enum, Flag, auto
from typing import NamedTuple

from batchloom.plan.paging import Pages


class Access(Enum):
    AT_RANDOM = auto()
    """It can read any positions, if its parents can."""
    IN_ORDER = auto()
    """A stream that opens at any cursor, if its parents do."""
    FROM_THE_START = auto()
    """A stream that has to be read through to a cursor."""
    STORED = auto()
    """It keeps its parent's rows, and so reads any positions whatever that does."""


class Gives(Enum):
    SAME = auto()
    """Its parents' elements as they are."""
    MAPPED = auto()
    """One element from each of its parent's, in that one's place."""
    DRAWN = auto()
    """The same, with values that are drawn anew for each use. The node is `Seeded`."""
    SIDE_BY_SIDE = auto()
    """One element from those that its parents have in that place."""
    GROUPS = auto()
    """Elements that are each made from several of its parent's."""
    BATCHES = auto()
    """The same, as batches. The node is `Batching`."""
    NEW = auto()
    """Samples of its own: those of a source, or the parts of its parent's elements."""


class By(Flag):
    """What decides which rows come where."""

    POSITION = auto()
    DATA = auto()
    """The values of its parent's rows."""
    SEED = auto()
    """The node is `Seeded`."""
    EPOCH = auto()
    """With the seed, so that it reorders in each epoch."""
    RANK = auto()
    """It gives one rank's share."""
    CHANCE = auto()
    """Draws that no seed of the plan's decides."""


class Neighbours(Enum):
    """What becomes of rows that lie next to each other, as the steps of a time series do."""

    KEPT = auto()
    PARTED = auto()
    """They are dealt among several datasets."""
    GROUPED = auto()
    """They stay in one dataset if they are of one group, though `in_order` alone has them next to each other."""
    SORTED = auto()
    """They meet again, unless they have been parted."""
    NEW = auto()
    """It makes an order of its own, in which the earlier ones count for nothing."""


class Pairing(NamedTuple):
    """Users expect two datasets whose nodes have the same `cause` to stay in step. They do if `effect` is the same."""

    cause: Hashable
    effect: Hashable


class Facts(NamedTuple):
    """None has a default, since none is harmless."""

    access: Access
    gives: Gives
    order: By
    neighbours: Neighbours
    copies: bool
    """Whether a row of a parent may go into several elements."""
    pages: Callable[..., Pages | None] | None
    """From its parents' pages to its own. None if reading it in one order is always as cheap as in another."""
    pairing: Pairing | None


def source_facts(access: Access, pages: Pages | None = None, pairing: Pairing | None = None) -> Facts:
    return Facts(access, Gives.NEW, By.POSITION, Neighbours.NEW, False, pages and (lambda: pages), pairing)
