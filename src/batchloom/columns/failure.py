"""Errors as rows, so that one is raised or skipped exactly where its sample would have come."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Failure:
    """A sample that could not be made: the error, the stage, and the sample's index and description."""

    error: BaseException
    stage: str
    index: int
    sample: str
    skipped: bool = False
    """Whether `skip_errors` has accepted it. What remains is a hole."""

    def __str__(self) -> str:
        return f"{self.sample} in {self.stage}: {type(self.error).__name__}: {self.error}"

    def to_raise(self) -> BaseException:
        error = self.error
        if isinstance(error, StopIteration):  # raised as it is, it would end the user's loop in silence
            error = RuntimeError(f"{self.stage} raised StopIteration")
            error.__cause__ = self.error
        note = f"Raised in {self.stage}, at {self.sample}."
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
        return error
