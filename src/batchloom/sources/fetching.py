"""Reading samples by index from a user's object."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from batchloom.blocks.block import Mapped
from batchloom.blocks.scope import Scope
from batchloom.blocks.stages.isolating import isolated
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.columns.column import Column, Objects, slices
from batchloom.order.uses import USE, Use
from batchloom.sources.torch_datasets import batched_read

READ_ROWS = 64
"""How many samples a batched read gives at once to code that takes them one by one."""


class Fetch(PerSample):
    """Reads the object that `opened()` gives. Its input is a key for each row, which names that use."""

    seed = 0
    singly = False
    """Whether each row needs a call of its own: the object has no other, or was seen to index a dataset that draws."""

    def __init__(self, name: str, opened: Callable[[], Any]) -> None:
        super().__init__(name, opened)

    def settings(self) -> Any:
        opened: Any = self.fn
        return opened.code(), type(opened())

    def rows(self, block: Mapped, scope: Scope) -> Iterator[Any]:
        count, data = len(block), self.fn()
        if count > 1 and batched_read(data) is not None:
            parts = map(block.take, slices([*range(0, count, READ_ROWS), count]))
            return chain.from_iterable(part.compute(scope).samples() for part in parts)
        numbers, done = block.origins.numbers.tolist(), [0]
        use = Use(self.seed, lambda: _key(block, done[0]))

        def read(row: int) -> Any:
            done[0], token = row, USE.set(use)
            try:
                return data[numbers[row]]
            finally:
                USE.reset(token)

        return self.call(read, range(count), block, scope)

    def compute(self, block: Mapped, scope: Scope) -> Column:
        data, numbers, trail = self.fn(), block.origins.numbers.tolist(), scope.trail
        samples: list[Any] = []
        token = USE.set(use := Use(self.seed, partial(_next_key, block, samples)))
        trail[0] = self.tag
        try:
            if not self.singly and numbers:
                column = None if batched_read(data) is None else self._at_once(data, numbers, block, scope)
                if column is not None and use.last is None:
                    return column
                self.singly, use.last = True, None
            for number in numbers:  # `call` without its generator, which would cost as much as a quick dataset
                trail[1] = number
                try:
                    samples.append(data[number])
                except Exception as error:
                    samples.append(block.origins.failure(len(samples), error, self.name))
            return Objects(samples)
        finally:
            USE.reset(token)

    def _at_once(self, data: Any, numbers: list[int], block: Mapped, scope: Scope) -> Column:
        def make(rows: slice) -> Column:
            scope.trail[1] = (wanted := numbers[rows])[0]
            found = data.__getitems__(wanted)
            return Objects(found if _is_list_of(found, len(wanted)) else [data[number] for number in wanted])

        return isolated(make, slice(0, len(numbers)), block.origins, self.name)


def _key(block: Mapped, row: int) -> int:
    return int(block.child.compute(Scope()).sample(row))


def _next_key(block: Mapped, samples: list[Any]) -> int:
    return _key(block, len(samples))


def _is_list_of(samples: Sequence[Any], count: int) -> bool:
    return isinstance(samples, list | tuple) and len(samples) == count
