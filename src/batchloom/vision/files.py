"""The stage that decodes an image folder's files, and how `map_images` takes its work over."""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

from batchloom.blocks.block import Block, Effort, Mapped, RowStage
from batchloom.blocks.combined import Joined
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.guard import Guard
from batchloom.blocks.threads import threaded_map
from batchloom.columns import memory
from batchloom.columns.column import Column, Dense, Objects, Struct, object_array
from batchloom.sources.trees import PackedPaths
from batchloom.vision.decoding import ImageFile, decode


class DecodeFiles(RowStage):
    """From pairs of a file's number and its label to pairs of its pixels and its label.

    It also names a sample when called. Being a stage, it takes `paths` to a worker once and not with each task.
    """

    effort = Effort.NATIVE

    def __init__(self, paths: PackedPaths, exif: bool) -> None:
        super().__init__("ImageFolderDataset")
        self.paths, self.exif = paths, exif

    def __call__(self, number: int) -> str:
        return repr(self.paths[number])

    def file(self, number: int) -> ImageFile:
        return ImageFile(self.paths[number], self.exif, self.paths.reader(number))

    def settings(self) -> Any:
        return self.exif

    def leaves_alone(self, field: Hashable) -> bool:
        return field in (1, -1)

    def rows(self, block: Mapped, scope: Scope) -> Iterator[Any]:
        decoded = partial(self._decoded, block.origins, scope)
        for sample in threaded_map(decoded, enumerate(block.child.rows(scope)), min(scope.threads, len(block))):
            scope.peak_bytes = max(scope.peak_bytes, memory.weight(sample))
            yield sample

    def compute(self, block: Mapped, scope: Scope) -> Column:
        samples = list(self.rows(block, scope))
        scope.peak_bytes = max(scope.peak_bytes, sum(map(memory.weight, samples)))
        return Objects(samples)

    def _decoded(self, origins: Origins, scope: Scope, row: int, sample: tuple[int, int]) -> Any:
        number, label = sample
        scope.trail[0], scope.trail[1] = self.tag, number
        try:
            return decode(self.file(number)), label
        except Exception as error:
            return origins.failure(row, error, self.name)


class _NameFiles(RowStage):
    def __init__(self, files: DecodeFiles) -> None:
        super().__init__(files.name)
        self.files = files

    def compute(self, block: Mapped, scope: Scope) -> Column:
        column = block.child.compute(scope)
        assert isinstance(column, Struct)
        numbers, labels = column.fields
        files = list(map(self.files.file, numbers.samples()))
        return Struct(column.layout, [Dense(object_array(files)), labels], len(column))


def undecoded(block: Block) -> Block:
    """`block` with an `ImageFile` for each image of a folder that nothing looks at; itself if there are none.

    A `skip_errors` on the way is left out too, so the caller must give the rows that fail a second, ordinary run.
    """
    if isinstance(block, Joined):
        parts = list(map(undecoded, block.parts))
        return block if parts == list(block.parts) else Joined(parts, block.order)
    if not isinstance(block, Mapped):
        return block
    if isinstance(block.stage, DecodeFiles):
        return Mapped(_NameFiles(block.stage), block.child)
    if not block.stage.leaves_alone(0) or (child := undecoded(block.child)) is block.child:
        return block
    return child if isinstance(block.stage, Guard) else Mapped(block.stage, child, block.keys)
