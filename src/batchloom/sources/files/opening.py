"""From a format and its files to a plan."""

from collections.abc import Sequence

from batchloom.plan.node import Node
from batchloom.sources.files import direct
from batchloom.sources.files.catalog import indexed
from batchloom.sources.files.format import Format
from batchloom.sources.files.paths import File
from batchloom.sources.files.source import Files, MappedFiles
from batchloom.sources.files.store import Store

MAX_MAPS = 64
"""Each map holds a file descriptor."""


def opened(format: Format, files: Sequence[File]) -> Node:
    catalog, parsed = indexed(format, files)
    if direct.suits(catalog):
        return direct.Direct(direct.ReadRecords(catalog), catalog.identity())
    if not catalog.fits and len(files) <= MAX_MAPS and all(map(format.can_map, files, catalog.indexes)):
        return MappedFiles(Store(catalog))
    return Files(Store(catalog, parsed))
