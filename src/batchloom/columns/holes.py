"""Rows that hold no sample, among rows that are numbered without them."""

from typing import Generic, TypeVar

import numpy as np

from batchloom.columns.forms import Array

Cause = TypeVar("Cause")


class Holes(Generic[Cause]):
    def __init__(self, causes: dict[int, Cause]) -> None:
        self.causes, self.rows = causes, np.fromiter(causes, np.int64, len(causes))
        """By row, ascending."""

    def __len__(self) -> int:
        return len(self.causes)

    def among(self, rows: Array) -> tuple[Array, dict[int, Cause]]:
        """Those of `rows` that hold a sample, by their numbers among such; and the others' causes by their places."""
        if not self.causes:
            return rows, {}
        before = self.rows.searchsorted(rows)
        bad = self.rows.take(before, mode="clip") == rows
        return (rows - before)[~bad], {place: self.causes[int(rows[place])] for place in np.flatnonzero(bad).tolist()}
