"""Large records on a local disk, such as images. Past the budget each is read alone, by whichever worker needs it."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from batchloom.blocks.block import Block, Effort, Mapped, Ready, RowStage, Stage
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.columns.column import Column, Dense, Objects, good_rows
from batchloom.files.catalog import Catalog
from batchloom.files.compact import gapped
from batchloom.files.format import Decoded, Fault
from batchloom.files.formats.binary import Binary
from batchloom.files.source import FileSource, as_block
from batchloom.files.streams import read_range
from batchloom.plan.node import UNSIGNED, node
from batchloom.plan.positions import Positions

SMALLEST = 1 << 13
"""The mean size of record from which a seek for each costs less than reading pieces does."""


def suits(catalog: Catalog) -> bool:
    return (
        isinstance(catalog.format, Binary)
        and catalog.local
        and not catalog.fits
        and sum(file.size for file in catalog.files) >= SMALLEST * catalog.rows
        and not any(any(index.wrapping) or index.dialect.get("damage") for index in catalog.indexes)
        and len(catalog.names.marked) == catalog.rows
    )


class ReadRecords(RowStage):
    effort = Effort.NATIVE

    def __init__(self, catalog: Catalog) -> None:
        super().__init__(catalog.names.name)
        assert isinstance(catalog.format, Binary)
        self.format, self.schema, self.files, self.names = catalog.format, catalog.schema, catalog.files, catalog.names
        self.gaps = catalog.gaps
        self.stops = np.roll(self.names.places, -1)
        self.stops[catalog.edges[1:] - 1] = [piece.stop for piece in catalog.pieces]
        firsts = zip(catalog.edges.tolist(), catalog.pieces, strict=False)
        self.faults = {number: Fault(None, piece.fault) for number, piece in firsts if piece.fault is not None}

    def compute(self, block: Mapped, scope: Scope) -> Column:
        numbers = block.origins.numbers
        faults = {row: self.faults[number] for row, number in enumerate(numbers.tolist()) if number in self.faults}
        rows, good = good_rows(len(numbers), faults), Objects([])
        if len(wanted := numbers[rows]):
            homes = (self.names.file_edges.searchsorted(wanted, "right") - 1).tolist()
            for home in set(homes):
                self.files[home].check_unchanged()
            ranges = zip(homes, self.names.places[wanted].tolist(), self.stops[wanted].tolist(), strict=True)
            span = self.format.joined([read_range(self.files[home], start, stop) for home, start, stop in ranges])
            scope.peak_bytes = max(scope.peak_bytes, len(span.data))
            good, found = self.format.parse(span, None, self.schema, True).decode()  # type: ignore[assignment]
            faults |= {int(rows[row]): Fault(None, fault.cause) for row, fault in found.items()}
        decoded = Decoded(gapped(good, self.gaps), dict(sorted(faults.items())))
        return as_block(decoded, numbers, self.names).compute(scope)


@node
class Direct(FileSource):
    stage: ReadRecords = field(metadata=UNSIGNED)

    def read(self, positions: Positions) -> Block:
        return Mapped(self.stage, Ready(Dense(positions.numbers), Origins(positions.numbers, self.stage.names)))

    def stages(self) -> Sequence[Stage]:
        return self.stage, self.stage.names
