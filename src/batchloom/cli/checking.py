"""`batchloom check`."""

from typing import Any

import numpy as np

import batchloom as bl
from batchloom.blocks.block import Effort, Mapped, RowStage
from batchloom.blocks.progress import progress
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.cli.fields import leaves
from batchloom.cli.opening import Data, is_image_name
from batchloom.columns.column import Column, Dense, Objects, Struct
from batchloom.columns.failure import Failure
from batchloom.dataset import dataset_of, plan_of
from batchloom.plan.ops.map import Map

SIGNATURES = b"\xff\xd8\xff", b"\x89PNG\r\n"


class Verify(RowStage):
    """Makes every row and decodes the images in it, but keeps only a mark. A table is checked without its samples."""

    effort = Effort.NATIVE

    def compute(self, block: Mapped, scope: Scope) -> Column:
        column = block.child.compute(scope)
        scope.peak_bytes = max(scope.peak_bytes, len(column) * column.row_bytes())
        if column.failures() or _may_hold_bytes(column):
            return Objects(
                list(PerSample(self.name, _decode_images).call(_decode_images, column.samples(), block, scope))
            )
        return Dense(np.ones(len(column), bool))


def _may_hold_bytes(column: Column) -> bool:
    if isinstance(column, Struct):
        return any(map(_may_hold_bytes, column.fields))
    if isinstance(column, Dense) and column.array.dtype == object:
        return bytes in set(map(type, column.view().flat))
    return isinstance(column, Objects)


def checked(data: Data) -> tuple[int, list[dict[str, Any]]]:
    """How many samples are good, and what is wrong with the rest."""
    dataset = dataset_of(Map(plan_of(data.dataset), Verify("check")))
    loader = bl.DataLoader(dataset.skip_errors(None), shard=False)
    good, fatal = 0, []
    try:
        with progress("Checking", known_length(dataset)) as advance:
            for _ in loader:
                good += 1
                advance(1)
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, ValueError) as error:  # damage that nothing can be read past
        fatal = [{"index": None, "where": "", "cause": str(error)}]
    return good, [*map(fault, loader.failures), *fatal]


def fault(failure: Failure) -> dict[str, Any]:
    where = failure.sample.partition(" (")[2][:-1] or failure.sample
    return {"index": failure.index, "where": where, "cause": str(failure.error).removeprefix(f"{where}: ")}


def known_length(dataset: bl.Dataset) -> int | None:
    try:
        return len(dataset)
    except TypeError:
        return None


def _decode_images(sample: Any) -> bool:
    for encoded in encoded_images(sample):
        bl.ArrayDataset([encoded]).map_images()[0]
    return True


def encoded_images(sample: Any) -> list[bytes]:
    """The bytes that their field's name, or their own start, shows to be an image."""
    found = ((path, value) for path, value in leaves(sample) if type(value) is bytes)
    return [value for path, value in found if value.startswith(SIGNATURES) or any(map(is_image_name, path[-1:]))]
