"""Which worker makes which batch of an epoch, and how far ahead of the loop."""

from collections import deque
from time import perf_counter
from typing import Any

from batchloom.torch.order import Order
from batchloom.torch.progress import Position, Progress
from batchloom.torch.workers import Answer, Seat, Workers

BLOCK_SECONDS, BLOCK_BYTES, BLOCK_BATCHES = 0.005, 1 << 19, 64
"""A round of blocks is at most so much of the loop's time, so a loop with real work reads ahead as torch's does."""


class Turns:
    """Gives the batches of an epoch, and keeps `progress` at what has been received."""

    def __init__(self, workers: Workers, progress: Progress, prefetch: int, in_order: bool) -> None:
        self.workers, self.seats, self.progress = workers, workers.seats, progress
        self.prefetch, self.in_order = prefetch, in_order
        self.block, self.counted, self.since = 1, 0, perf_counter()
        # Under a timeout a batch that hangs must hold no other back.
        self.in_blocks = in_order and workers.timeout is None
        workers.begin(progress.pipe_seed, progress.positions)

    def fill(self) -> None:
        raise NotImplementedError

    def _pace(self) -> None:
        """Choose the batches in a block, by the time that the loop's last steps have taken."""
        self.counted += 1
        if self.counted >= max(16, self.block * len(self.seats)) and self.in_blocks:
            now = perf_counter()
            by_time = int(BLOCK_SECONDS * self.counted / len(self.seats) / (now - self.since))
            by_size = BLOCK_BYTES // max(1, self.workers.answer_bytes)
            self.block = max(1, min(by_time, by_size, 4 * self.block, BLOCK_BATCHES))
            self.counted, self.since = 0, now

    def _taken(self, seats: list[Seat]) -> Answer:
        if self.workers.pin is not None:  # so that batches are pinned while the loop works
            self.workers.receive(0)
        seat = self.workers.wait(seats)
        answer, positions = seat.answers.popleft(), list(self.progress.positions)
        positions[seat.number] = answer.position
        self.progress.positions = tuple(positions)
        return answer

    def closing(self) -> tuple[Position, ...]:
        """Where torch's persistent workers would stand if the epoch ended here: they finish what they were given."""
        positions = []
        for seat, position in zip(self.seats, self.progress.positions, strict=True):
            if count := self._given(seat):
                self.workers.wait([seat], count)
                position = seat.answers[min(count, len(seat.answers)) - 1].position
            positions.append(position.carried())
        return tuple(positions)

    def _given(self, seat: Seat) -> int:
        return seat.load()


class IndexTurns(Turns):
    def __init__(self, workers: Workers, progress: Progress, prefetch: int, in_order: bool, order: Order) -> None:
        super().__init__(workers, progress, prefetch, in_order)
        self.order, self.ahead = order, prefetch * len(self.seats)
        self.received = progress.step or 0
        self.waiting: deque[tuple[int, Seat]] = deque()
        """The steps that have been given out and not received."""
        self.next = self.received - len(progress.early)

    def fill(self) -> None:
        count, block = len(self.seats), self.block
        limit = self.received + self.ahead
        if self.next >= limit + (block - 1) * count:
            return
        batches = self.order.between(self.next, max(limit, self.next + block * count * (block > 1)))
        tasks: dict[Seat, list[tuple[int, Any]]] = {}
        for step, indices in enumerate(batches, self.next):
            if step not in self.progress.early:
                seat = self.seats[step % count]
                if not self.in_order:
                    turn = self.seats[step % count :] + self.seats[: step % count]
                    seat = min(turn, key=lambda seat: seat.load() + len(tasks.get(seat, ())))
                tasks.setdefault(seat, []).append((step, indices))
                self.waiting.append((step, seat))
        self.next += len(batches)
        for seat, own in tasks.items():
            self.workers.assign(seat, own)

    def __next__(self) -> Any:
        if not self.waiting:
            self.fill()
            if not self.waiting:
                raise StopIteration
        if self.in_order and not self.progress.early:
            answer = self._taken([self.waiting[0][1]])
            self.waiting.popleft()
        else:
            seats = [self.waiting[0][1]] if self.in_order else list(dict.fromkeys(seat for _, seat in self.waiting))
            answer = self._taken(seats)
            self.waiting = deque(each for each in self.waiting if each[0] != answer.step)
            lowest = self.waiting[0][0] if self.waiting else self.next
            self.progress.early = tuple(step for step in (*self.progress.early, answer.step) if step >= lowest)
        self.received += 1
        self._pace()
        self.fill()
        return answer.batch()

    def _given(self, seat: Seat) -> int:
        return sum(each is seat and step < self.received + self.ahead for step, each in self.waiting)


class StreamTurns(Turns):
    """Each worker reads a stream of its own. They take turns until all have ended."""

    def fill(self) -> None:
        for seat in self.seats:
            self._fill(seat)

    def _fill(self, seat: Seat) -> None:
        # What a persistent worker has read of its stream cannot be put back for the next epoch.
        block = 1 if self.workers.job.persistent else self.block
        if (room := self.prefetch + block - 1 - seat.load()) > 0:
            self.workers.assign(seat, [(0, None)] * max(block, room))

    def __next__(self) -> Any:
        progress, seats = self.progress, self.seats
        while turn := [seat for seat in seats[progress.turn :] + seats[: progress.turn] if seat.load()]:
            seat = turn[0] if self.in_order else self.workers.wait(turn)
            answer = self._taken([seat])
            progress.turn = (seat.number + 1) % len(seats)
            if answer.content:
                self._pace()
                self._fill(seat)
                return answer.batch()
        raise StopIteration
