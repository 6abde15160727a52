"""The stage of `map_images`: it finds the fields in the samples, and the rows that fail."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchloom.blocks.block import Block, Effort, Mapped, RowStage
from batchloom.blocks.origins import Origins
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.by_column import PORTION_BYTES
from batchloom.blocks.stages.calls import different_fields
from batchloom.blocks.stages.isolating import isolated
from batchloom.columns import collation, memory
from batchloom.columns.column import Column, Objects, Struct, good_rows, with_failures
from batchloom.columns.forms import Array
from batchloom.columns.joining import concatenate
from batchloom.columns.layout import FieldError, Layout, layout_of
from batchloom.columns.stacking import numbered, split
from batchloom.columns.tables import from_tree
from batchloom.order.hashing import fold
from batchloom.vision.columns import Follower, transformed
from batchloom.vision.decoding import is_file_record
from batchloom.vision.files import undecoded
from batchloom.vision.recipe import Recipe
from batchloom.vision.rendering import Renderer

IMAGE_FIELDS = ("image", "img", "jpg", "jpeg", "png", "webp")


class Fields(NamedTuple):
    """Where the image is, if that was said, and what follows it."""

    image: Hashable
    boxes: tuple[Hashable, ...]
    masks: tuple[Hashable, ...]

    def positions(self, layout: Layout | None) -> list[int] | None:
        """Those of the image, the boxes and the masks; None if the whole sample is the image."""
        if layout is None or (self.image is None and is_file_record(layout)):
            for field in (self.image, *self.boxes, *self.masks):
                if field is not None:
                    raise FieldError(f"there is no field {field!r}: the samples have no fields")
            return None
        followers = [layout.position(field) for field in (*self.boxes, *self.masks)]
        positions = [_guess(layout, followers) if self.image is None else layout.position(self.image), *followers]
        if len(set(positions)) < len(positions):
            raise FieldError("field=, boxes= and masks= must all name different fields")
        return positions

    def spare(self, field: Hashable) -> bool:
        if self.image is not None:
            spared = different_fields(self.image, field)
        else:
            spared = different_fields(0, field) or (isinstance(field, str) and field not in IMAGE_FIELDS)
        return spared and all(different_fields(other, field) for other in (*self.boxes, *self.masks))


def _guess(layout: Layout, taken: list[int]) -> int:
    if layout.kind is tuple and layout.keys:
        return 0
    found = [place for place, key in enumerate(layout.keys) if key in IMAGE_FIELDS and place not in taken]
    if len(found) != 1:
        raise FieldError(f"cannot tell which of {', '.join(map(repr, layout.keys))} is the image. Pass field=.")
    return found[0]


class Transform(RowStage):
    effort = Effort.NATIVE

    def __init__(self, recipe: Recipe, fields: Fields, takes_files: bool) -> None:
        super().__init__("map_images")
        self.recipe, self.fields = recipe, fields
        self.takes_files = takes_files and fields.image in (None, 0)
        self.followers: list[Follower] = [Renderer.boxes] * len(fields.boxes) + [Renderer.mask] * len(fields.masks)

    def settings(self) -> Any:
        return repr(self.recipe.operations), tuple(self.fields)

    def leaves_alone(self, field: Hashable) -> bool:
        return self.fields.spare(field)

    def compute(self, block: Mapped, scope: Scope) -> Column:
        keys = np.zeros(len(block), np.uint64) if block.keys is None else block.keys
        child = undecoded(block.child) if self.takes_files else block.child
        column = self._over(child, keys, scope)
        rows = np.array([row for row, failure in column.failures().items() if not failure.skipped], np.int64)
        if child is block.child or not len(rows):
            return column
        samples = list(column.samples())
        for row, sample in zip(rows, self._over(block.child.take(rows), keys[rows], scope).samples(), strict=True):
            samples[row] = sample
        return Objects(samples)

    def _over(self, child: Block, keys: Array, scope: Scope) -> Column:
        parts, start, origins = [], 0, child.origins
        for column in _portions(child, scope):
            failures = column.failures()
            good = good_rows(len(column), failures)
            rows, start = start + good, start + len(column)
            made = column.take(good) if failures else column
            if len(rows):
                made = self._attempt(made, keys[rows], origins.take(rows), scope)
            parts.append(with_failures(made, failures))
        return concatenate(parts or [Objects([])])

    def _attempt(self, column: Column, keys: Array, origins: Origins, scope: Scope) -> Column:
        def make(rows: slice) -> Column:
            scope.trail[0], scope.trail[1] = self.tag, int(origins.numbers[rows.start])
            return self.apply(column.take(rows), keys[rows], scope)

        return isolated(make, slice(0, len(column)), origins, self.name, apart=True)

    def apply(self, column: Column, keys: Array, scope: Scope) -> Column:
        whole = split(column) if isinstance(column, Objects) else column
        positions = self.fields.positions(whole.layout if isinstance(whole, Struct) else None)
        if positions is None or not isinstance(whole, Struct):
            return self._made([column], keys, scope)[0]
        fields = dict(enumerate(whole.fields))
        fields.update(zip(positions, self._made([fields[place] for place in positions], keys, scope), strict=True))
        return Struct(whole.layout, [*fields.values()], len(whole))

    def _made(self, columns: list[Column], keys: Array, scope: Scope) -> list[Column]:
        followers = list(zip(self.followers, columns[1:], strict=True))
        made = transformed(self.recipe, columns[0], followers, keys, scope.threads)
        scope.peak_bytes = max(scope.peak_bytes, len(keys) * sum(column.row_bytes() for column in (*columns, *made)))
        return made


class TransformBatches(Transform):
    """The same after `batch`. Each image of a batch still has draws of its own."""

    def apply(self, column: Column, keys: Array, scope: Scope) -> Column:
        return Objects([self._batch(*pair, scope) for pair in zip(column.samples(), keys.tolist(), strict=True)])

    def _batch(self, batch: Any, key: int, scope: Scope) -> Any:
        layout = layout_of(batch)
        positions = self.fields.positions(layout)
        values = dict(enumerate([batch] if layout is None or positions is None else layout.values(batch)))
        columns = [from_tree(values[place], source=True) for place in positions or [0]]
        made = self._made(columns, fold(key, np.arange(len(columns[0]))), scope)
        for place, column in zip(positions or [0], made, strict=True):
            listed = place != (positions or [0])[0] and isinstance(values[place], list)
            values[place] = list(column.samples()) if listed else collation.batch(column, numbered)
        return values[0] if layout is None or positions is None else layout.build(values.values())


def _portions(block: Block, scope: Scope) -> Iterator[Column]:
    """Its rows. Those of user code come a few at a time, as each may hold a whole photo."""
    if block.effort < Effort.PER_SAMPLE:
        yield block.compute(scope)
        return
    samples, size = [], 0
    for sample in block.rows(scope):
        samples.append(sample)
        size += memory.weight(sample)
        if size >= PORTION_BYTES * scope.threads:
            yield Objects(samples)
            samples, size = [], 0
    if samples:
        yield Objects(samples)
