"""The operations of one `map_images`, checked and put in working order."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchloom.columns.forms import Array
from batchloom.order.hashing import fold, uniform
from batchloom.vision.geometry import Route
from batchloom.vision.operations import ChannelsFirst, Geometric, Normalize, Operation
from batchloom.vision.pictures import check_size


class Recipe:
    def __init__(self, operations: Sequence[Any]) -> None:
        self.operations = tuple(operations)
        self.moves: list[tuple[Geometric, Array]] = []
        """Each with a salt for each of its draws, which other kinds of operation neither share nor shift."""
        self.normalize: Normalize | None = None
        self.channels_first = False
        seen = Counter[str]()
        for operation in operations:
            if not isinstance(operation, Operation):
                raise TypeError(
                    f"map_images takes operations of batchloom.vision, such as Resize(224), not {operation!r}. "
                    "Run a function of your own or of another library with map(fn, field=...)."
                )
            name = type(operation).__name__
            seen[name] += 1
            if isinstance(operation, Geometric):
                if self.normalize or self.channels_first:
                    raise ValueError(f"put {name} before Normalize and ChannelsFirst: it works on uint8 pixels")
                salt = fold(zlib.crc32(name.encode()), seen[name])
                self.moves.append((operation, fold(salt, np.arange(operation.draws))))
            elif seen[name] > 1:
                raise ValueError(f"map_images takes {name} only once")
            elif isinstance(operation, Normalize):
                self.normalize = operation
            self.channels_first |= isinstance(operation, ChannelsFirst)
        self.draws = any(move.draws for move, _ in self.moves)
        self.fixes_size = any(move.fixes_size() for move, _ in self.moves)

    def route(self, heights: Array, widths: Array, keys: Array) -> Route:
        route = Route(heights, widths)
        for move, salts in self.moves:
            move.extend(route, uniform(fold(keys[:, None], salts)))
        for step in route.steps:
            row = (step.rows.size.astype(np.float64) * step.columns.size).argmax()
            check_size(int(step.rows.size[row]), int(step.columns.size[row]))
        return route

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.normalize is None else np.float32)
