"""The source that decodes the images of class folders."""

from collections.abc import Hashable, Sequence
from dataclasses import field
from typing import Any

from batchloom.blocks.block import Block, Mapped, Ready, Stage
from batchloom.blocks.origins import Origins
from batchloom.columns.column import Dense, Struct
from batchloom.columns.forms import PYTHON, Array
from batchloom.columns.layout import tuple_layout
from batchloom.plan.facts import Access, source_facts
from batchloom.plan.node import UNSIGNED, Length, Source, node
from batchloom.plan.positions import Positions
from batchloom.vision.files import DecodeFiles


@node
class ImageFolder(Source):
    kind = "source"
    facts = source_facts(Access.AT_RANDOM)
    files: DecodeFiles = field(metadata=UNSIGNED)
    labels: Array

    def identity(self) -> Hashable:
        return self.files.paths[0], self.files.paths[-1], len(self.labels)

    def length(self) -> Length:
        return len(self.labels)

    def read(self, positions: Positions) -> Block:
        numbers = positions.numbers
        fields = [Dense(numbers, PYTHON), Dense(self.labels, PYTHON, numbers)]
        return Mapped(self.files, Ready(Struct(tuple_layout(2), fields, len(numbers)), Origins(numbers, self.files)))

    def stages(self) -> Sequence[Stage]:
        return (self.files,)

    def content(self) -> Any:
        return self.files.paths.text, self.labels, self.files.paths.versions()
