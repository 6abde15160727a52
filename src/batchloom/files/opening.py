"""From a format and its files to a plan."""

from collections.abc import Sequence

from batchloom.files import direct
from batchloom.files.catalog import indexed
from batchloom.files.file import File
from batchloom.files.format import Format
from batchloom.files.piece_cache import PieceCache
from batchloom.files.source import Files, MappedFiles
from batchloom.plan.node import Node

MAX_MAPS = 64
"""Each map holds a file descriptor."""


def opened(format: Format, files: Sequence[File]) -> Node:
    catalog, parsed = indexed(format, files)
    if direct.suits(catalog):
        return direct.Direct.of(catalog, direct.ReadRecords(catalog))
    if not catalog.fits and len(files) <= MAX_MAPS and all(map(format.can_map, files, catalog.indexes)):
        return MappedFiles.of(catalog, PieceCache(catalog))
    return Files.of(catalog, PieceCache(catalog, parsed))
