"""What one field of many samples is like."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from batchloom.columns.layout import Path, layout_of
from batchloom.columns.padding import extent

MAX_CLASSES = 1000
LABEL_BYTES = 100
BINS = 20


class FieldSummary:
    def __init__(self, path: Path) -> None:
        self.path, self.present = path, 0
        self.dtypes: set[str] = set()
        self.shapes: set[tuple[int, ...]] = set()
        self.lengths: list[int] = []
        """Of sequences their first axis, and of text its words."""
        self.classes: Counter[Hashable] | None = Counter()
        self.example: Any = None

    def add(self, value: Any) -> None:
        if value is None or (isinstance(value, float | np.floating) and value != value):
            return
        self.present += 1
        if self.example is None:
            self.example = value
        if isinstance(value, list | np.ndarray):
            shape = extent(value) if isinstance(value, np.ndarray) or _nested(value) else (len(value),)
            self.lengths += shape[:1]
            self.shapes.add(shape)
            self.classes = None
        elif isinstance(value, str):
            self.lengths.append(len(value.split()))
        if self.classes is not None:
            short = type(value) is bytes and len(value) <= LABEL_BYTES
            if (short or isinstance(value, str | int | np.integer | np.bool_)) and len(self.classes) <= MAX_CLASSES:
                self.classes[value] += 1
            else:
                self.classes = None
        while isinstance(value, list) and value:
            value = value[0]
        if not isinstance(value, list):
            self.dtypes.add(str(value.dtype) if hasattr(value, "dtype") else type(value).__name__)

    @property
    def is_text(self) -> bool:
        return not self.shapes and "str" in self.dtypes

    @property
    def is_label(self) -> bool:
        return self.classes is not None and 0 < len(self.classes) <= max(1, self.present // 3)

    @property
    def varies_in_length(self) -> bool:
        uneven = len(set(self.lengths)) > 1 and len({shape[1:] for shape in self.shapes if shape != (0,)}) < 2
        return uneven and not self.is_label

    def summary(self, samples: int) -> dict[str, Any]:
        axes = [set(sizes) for sizes in zip(*self.shapes, strict=False)]
        example = self.example.ravel()[:20].tolist() if isinstance(self.example, np.ndarray) else self.example
        classes = self.classes.most_common() if self.classes and self.is_label else None
        return {
            "name": ".".join(map(str, self.path)) or "(sample)",
            "dtype": " or ".join(sorted(self.dtypes)) or "unknown",
            "shape": [min(sizes) if len(sizes) == 1 else [min(sizes), max(sizes)] for sizes in axes],
            "missing": samples - self.present,
            "example": example[:200] if isinstance(example, str) else repr(_head(example))[:200],
            "classes": classes and {str(name): count for name, count in classes},
            "lengths": self._histogram() if self.varies_in_length else None,
        }

    def _histogram(self) -> dict[str, Any]:
        lengths = np.array(self.lengths)
        least, most = int(lengths.min()), int(lengths.max())
        width = -(-(most - least + 1) // BINS)
        counts = np.bincount((lengths - least) // width).tolist()
        starts = range(least, most + 1, width)
        return {
            "unit": "words" if self.is_text else "items",
            "median": int(np.median(lengths)),
            "most": most,
            "bins": [[start, start + width - 1, count] for start, count in zip(starts, counts, strict=True)],
        }


def _nested(items: list[Any]) -> bool:
    return bool(items) and isinstance(items[0], list | np.ndarray)


def _head(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return list(map(_head, value[:20])) if isinstance(value, list) else value[:200] if type(value) is bytes else value


def leaves(sample: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    layout = layout_of(sample)
    if layout is None:
        yield path, sample
        return
    values = sample.values() if type(sample) is dict else layout.values(sample)
    for key, value in zip(layout.keys, values, strict=True):
        yield from leaves(value, (*path, key))
