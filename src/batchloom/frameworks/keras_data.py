"""A loader as data for Keras, which asks for a fixed number of batches in each of its epochs."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, count
from typing import Any

from batchloom.columns.layout import tree_map
from batchloom.frameworks.handover import Handover


class Rounds:
    """The loader's passes as one stream, so that nothing is lost where they differ in length."""

    def __init__(self, loader: Iterable[Any], steps: int | None) -> None:
        self.loader, self.steps = loader, steps
        self.batches: Iterator[Any] = iter(())
        self.taken = 0
        """Since Keras last began at its first batch."""

    def restart(self) -> None:
        """Keras begins at its first batch. If it left the last round early, the rest of that pass is dropped."""
        if self.steps is not None and self.taken % self.steps:
            self.batches, self.taken = iter(()), 0

    def take(self) -> Any:
        self.taken += 1
        for batch in self.batches:
            return batch
        self.batches = iter(self.loader)
        for batch in self.batches:
            return batch
        raise ValueError("Keras asked for a batch, but the loader has none")

    def round(self) -> Iterator[Any]:
        self.restart()
        return (self.take() for _ in (count() if self.steps is None else range(self.steps)))


def keras_data(rounds: Rounds, spec: Callable[[], Any]) -> Any:
    import keras

    return _tf_dataset(rounds, spec()) if keras.backend.backend() == "tensorflow" else _py_dataset()(rounds)


def _tf_dataset(rounds: Rounds, spec: Any) -> Any:
    """Given a PyDataset, Keras would fix every axis on which the first two batches happen to agree."""
    import tensorflow as tf

    def tensor_spec(field: Any, path: Any) -> Any:
        name = str(field.dtype).removeprefix("torch.")
        return tf.TensorSpec(
            (None, *field.shape[1:]), tf.string if getattr(field.dtype, "kind", "f") in "OSUT" else name
        )

    data = tf.data.Dataset.from_generator(
        lambda: map(Handover(), rounds.round()), output_signature=tree_map(tensor_spec, spec)
    )
    steps = tf.data.INFINITE_CARDINALITY if rounds.steps is None else rounds.steps
    return data.apply(tf.data.experimental.assert_cardinality(steps)).prefetch(1)


@cache
def _py_dataset() -> type:
    import keras

    class Batches(keras.utils.PyDataset):  # type: ignore[misc]
        """The order is the loader's, so an index tells only whether Keras has begun again."""

        def __init__(self, rounds: Rounds) -> None:
            super().__init__()
            self.rounds = rounds
            self.asked: list[Any] | None = []
            """What this epoch of Keras has taken, as long as that is no more than a look."""
            self.after_a_look = False

        @property
        def num_batches(self) -> int | None:
            return self.rounds.steps

        def __len__(self) -> int:
            if self.rounds.steps is None:
                raise TypeError("this loader repeats without end. Give fit() its steps_per_epoch.")
            return self.rounds.steps

        def __iter__(self) -> Iterator[Any]:
            return self.rounds.round()

        def __getitem__(self, index: int) -> Any:
            if index == 0 and self.asked == []:
                self.rounds.restart()
            batch = self.rounds.take()
            self.asked = [batch] if self.asked == [] else None
            return batch

        def on_epoch_end(self) -> None:
            """To build a model, Keras looks at one batch and ends the epoch. That batch is given again."""
            rounds, asked = self.rounds, self.asked
            if asked != []:
                self.after_a_look = bool(asked) and not self.after_a_look and rounds.steps != 1
                if asked and self.after_a_look:
                    rounds.batches, rounds.taken = chain(asked, rounds.batches), rounds.taken - 1
            self.asked = []

    return Batches
