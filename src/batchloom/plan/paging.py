"""Data that is cheap to read only a page at a time, such as a file past its budget, and what plans make of it."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of
from batchloom.order.hashing import fold, uniform
from batchloom.order.permutation import permutation
from batchloom.plan.node import Node, count_of
from batchloom.plan.ops.batch import Batch
from batchloom.plan.ops.combine import Concatenate, Zip
from batchloom.plan.ops.filter import Sifted
from batchloom.plan.ops.map import Map
from batchloom.plan.ops.repeat import Repeat
from batchloom.plan.ops.select import Select
from batchloom.plan.ops.slice import Slice
from batchloom.plan.ops.sliding import Slide


class Pages(NamedTuple):
    edges: Array
    """The first row of each page, and the end. A page may be empty."""
    weights: Array
    """The share of a pool that each takes."""
    chained: Array
    """Whether the only way to a page is through the one before, as in a gzip file."""
    open_chains: int
    """How many chains may be read side by side."""
    warm: Callable[[Sequence[int]], object]
    """Says which pages will be read next."""

    def checksum(self) -> int:
        arrays = self.edges.astype("<i8"), self.weights.astype("<f8"), self.chained
        return zlib.crc32(b"".join(array.tobytes() for array in arrays), self.open_chains)

    def pools(self, key: int) -> tuple[Array, Array]:
        """The pages that have rows in a random order that keeps each chain's, and where pools begin in it."""
        chains = np.cumsum(~self.chained) - 1
        pages = np.flatnonzero(np.diff(self.edges))
        ranks = permutation(int(chains[-1]) + 1, fold(key, 0))[chains[pages]]
        order = np.argsort(ranks, kind="stable")
        pages, ranks = pages[order], ranks[order]
        # The chains lie end to end. They are dealt into tracks, which then advance at the same pace.
        tracks = ranks.searchsorted(ranks) * self.open_chains // len(pages)
        first, sizes = tracks.searchsorted(tracks), np.bincount(tracks)[tracks]
        pages = pages[
            np.argsort((np.arange(len(pages)) - first + uniform(fold(key, tracks + 1))) / sizes, kind="stable")
        ]
        weights = self.weights[pages]
        ends = weights.cumsum()
        pools = ((ends - weights / 2) * (np.ceil(ends[-1]) / (ends[-1] or 1))).astype(np.int64)
        return pages, np.append(np.flatnonzero(np.diff(pools, prepend=-1)), len(pages))


class Paged:
    """A source that may have pages."""

    @property
    def pages(self) -> Pages | None:
        raise NotImplementedError


def is_scan(numbers: Array) -> bool:
    """Whether a read looks like a step through the rows in order, so that it pays to read ahead."""
    return len(numbers) > 1 and bool((numbers[1:] > numbers[:-1]).all())


def pages_of(plan: Node) -> Pages | None:
    """The pages of an indexed plan that ends, in its own row numbers; None if any order is as good as another."""
    if isinstance(plan, Paged):
        return plan.pages
    if isinstance(plan, Concatenate):
        return _end_to_end(plan.sources)
    if isinstance(plan, Repeat):
        return _end_to_end([plan.parent] * plan.count) if plan.count and pages_of(plan.parent) else None
    if isinstance(plan, Zip):
        finite = (each for each in plan.sources if isinstance(each.length(), int))
        pages = next(filter(None, map(pages_of, finite)), None)
        return pages and pages._replace(edges=np.minimum(pages.edges, count_of(plan)))
    if not isinstance(plan, Map | Slice | Select | Sifted | Batch | Slide) or not isinstance(plan.parent.length(), int):
        return None
    pages = pages_of(plan.parent)
    if pages is None or isinstance(plan, Map):
        return pages
    if isinstance(plan, Slice):
        return pages._replace(edges=(-((plan.start - pages.edges) // plan.step)).clip(0, count_of(plan)))
    if isinstance(plan, Batch | Slide):  # an element that lies across two pages costs a little more, and no error
        edges = (pages.edges / max(1, pages.edges[-1]) * count_of(plan)).astype(np.int64)
        return pages._replace(edges=edges)
    rows = plan.indices if isinstance(plan, Select) else plan.found[0] if plan.found else None
    if rows is None or (rows[1:] < rows[:-1]).any():
        return None
    return pages._replace(edges=rows.searchsorted(pages.edges))


def _end_to_end(plans: Sequence[Node]) -> Pages | None:
    found = [pages_of(plan) if isinstance(plan.length(), int) else None for plan in plans]
    real = [pages for pages in found if pages is not None]
    if not real or not all(isinstance(plan.length(), int) for plan in plans):
        return None
    parts = [pages or _like(real[0], count_of(plan)) for plan, pages in zip(plans, found, strict=True)]
    firsts = offsets_of(np.array([len(part.weights) for part in parts])).tolist()

    def warm(wanted: Sequence[int]) -> None:
        for part, first in zip(parts, firsts, strict=False):
            part.warm([page - first for page in wanted if 0 <= page - first < len(part.weights)])

    return Pages(
        offsets_of(np.concatenate([np.diff(part.edges) for part in parts])),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.chained for part in parts]),
        min(part.open_chains for part in parts),
        warm,
    )


def _like(pages: Pages, length: int) -> Pages:
    """Rows in memory, cut into pages so that they are spread among those of a file."""
    edges = np.append(np.arange(0, length, max(1, length // len(pages.weights))), length)
    return Pages(
        edges, np.zeros(len(edges) - 1), np.zeros(len(edges) - 1, bool), pages.open_chains, lambda wanted: None
    )
