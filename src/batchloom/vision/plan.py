"""The node that `map_images` adds to a plan."""

from collections.abc import Hashable, Sequence
from typing import Any

from batchloom.plan.node import Node, node
from batchloom.plan.ops.map import Map, RandomMap
from batchloom.vision.recipe import Recipe
from batchloom.vision.transform import Fields, Transform, TransformBatches


@node
class RandomImages(RandomMap):
    kind = "map_images"


def mapped_images(
    plan: Node, operations: Sequence[Any], field: Hashable, boxes: Any, masks: Any, seed: int | None
) -> Node:
    recipe, fields = Recipe(operations), Fields(field, _names(boxes), _names(masks))
    # A stream may hold decoded rows in one run and read them again in a resumed one. Both must give the same bytes.
    stage = (TransformBatches if plan.traits.batched else Transform)(recipe, fields, takes_files=plan.traits.indexed)
    return RandomImages(plan, stage, seed) if recipe.draws else Map(plan, stage)


def _names(fields: Any) -> tuple[Hashable, ...]:
    names = () if fields is None else tuple(fields) if isinstance(fields, list | tuple) else (fields,)
    if not all(isinstance(name, str | int) for name in names):
        raise TypeError("boxes= and masks= take the names or positions of fields, not their values")
    return names
