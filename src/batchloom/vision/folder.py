"""The source that decodes the images of class folders."""

from collections.abc import Sequence
from typing import Any

from batchloom.blocks.block import Block, Mapped, Ready, Stage
from batchloom.blocks.origins import Origins
from batchloom.columns.column import Dense, Struct
from batchloom.columns.forms import PYTHON, Array
from batchloom.columns.layout import tuple_layout
from batchloom.plan.node import Length, Node, node
from batchloom.plan.positions import Positions
from batchloom.vision.files import DecodeFiles


@node
class ImageFolder(Node):
    kind = "source"
    files: DecodeFiles
    labels: Array

    def length(self) -> Length:
        return len(self.labels)

    def read(self, positions: Positions) -> Block:
        numbers = positions.numbers
        fields = [Dense(numbers, PYTHON), Dense(self.labels, PYTHON, numbers)]
        return Mapped(self.files, Ready(Struct(tuple_layout(2), fields, len(numbers)), Origins(numbers, self.files)))

    def options(self) -> Sequence[Any]:
        return (len(self.labels),)

    def stages(self) -> Sequence[Stage]:
        return (self.files,)

    def content(self) -> Any:
        return self.files.paths.text, self.labels, self.files.paths.versions()
