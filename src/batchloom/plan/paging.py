"""Data that is cheap to read only a page at a time, such as a file past its budget."""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from batchloom.columns.forms import Array
from batchloom.columns.kernels import offsets_of
from batchloom.order.hashing import fold, uniform
from batchloom.order.permutation import permutation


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


def is_scan(numbers: Array) -> bool:
    """Whether a read looks like a step through the rows in order, so that it pays to read ahead."""
    return len(numbers) > 1 and bool((numbers[1:] > numbers[:-1]).all())


def same_pages(pages: Pages) -> Pages:
    return pages


def chosen_pages(rows: Array, pages: Pages) -> Pages | None:
    """Those of a dataset that has only these `rows`."""
    return None if (rows[1:] < rows[:-1]).any() else pages._replace(edges=rows.searchsorted(pages.edges))


def grouped_pages(count: int, pages: Pages) -> Pages:
    """Those of `count` runs of rows. One that lies across two pages costs a little more, and no error."""
    return pages._replace(edges=(pages.edges / max(1, pages.edges[-1]) * count).astype(np.int64))


def joined_pages(found: Sequence[Pages | None], lengths: Sequence[int]) -> Pages:
    """Those of datasets end to end, of which at least one has pages."""
    example = next(filter(None, found))
    parts = [pages or _like(example, length) for length, pages in zip(lengths, found, strict=True)]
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
