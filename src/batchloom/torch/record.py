"""What a loader keeps of its latest epoch, to save a state from. It keeps neither workers nor batches alive."""

from collections import deque
from dataclasses import replace
from typing import Any

from batchloom.torch.bookmarks import Bookmarked
from batchloom.torch.order import Streamed
from batchloom.torch.progress import Progress
from batchloom.torch.randomness import Randomness


class Record:
    def __init__(self, progress: Progress, lookahead: int = 0) -> None:
        self.progress, self.over = progress, False
        self.lookahead = lookahead
        """How many batches a framework may have received and not yet trained on."""
        self.notes: deque[dict[str, Any]] = deque(maxlen=lookahead)
        """The fields of `progress` before each of the latest batches."""
        self.order: Streamed | None = None
        self.dataset: Bookmarked | None = None
        """If it has a state of its own, and is read in this process."""

    def note(self, randomness: Randomness | None) -> dict[str, Any]:
        progress = self.progress
        note: dict[str, Any] = {
            "step": progress.step,
            "positions": progress.positions,
            "turn": progress.turn,
            "early": progress.early,
        }
        note["dataset"] = self.dataset and self.dataset.bookmark(unread=not progress.step)
        return note | {"undone": [] if randomness is None else [randomness.snapshot()]}

    def received(self, unused: int = 0) -> Progress:
        """The progress without the last `unused` batches."""
        if unused > len(self.notes):
            raise RuntimeError(
                f"cannot save the loader's state: the framework has read {unused} batches ahead of training."
            )
        notes = list(self.notes)[len(self.notes) - unused :] or [self.note(None)]
        made = replace(self.progress, **notes[0])
        made.undone = [each for note in notes for each in note["undone"]] + self.progress.undone
        made.sampler, made.pending = self.order and self.order.bookmarked.bookmark(unread=not made.pulled), []
        if self.order is not None and made.sampler is not None:
            made.pulled = self.order.pulled
            made.pending = self.order.between((made.step or 0) - len(made.early), made.pulled)
        return made
