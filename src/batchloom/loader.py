"""DataLoader."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from batchloom.columns.failure import Failure
from batchloom.dataset import plan_of
from batchloom.frameworks.extras import framework
from batchloom.frameworks.keras_data import Rounds, keras_data
from batchloom.frameworks.lightning import begins_an_epoch, catch_up, consumer
from batchloom.frameworks.targets import handover
from batchloom.order.arguments import whole
from batchloom.order.hashing import checked_seed
from batchloom.order.samplers import told_epoch
from batchloom.plan.node import is_endless
from batchloom.plan.tracing import Origin
from batchloom.runtime import lookup
from batchloom.runtime.epochs import Epochs
from batchloom.runtime.meter import Stats
from batchloom.runtime.placement import placed
from batchloom.runtime.sharding import Sharding
from batchloom.runtime.spec import element_spec
from batchloom.sources.shorthand import loader_plan

MOST_STEPS = 100_000
"""Counting for Keras stops here, since a generator may never end."""


class DataLoader:
    """Runs a dataset, a sequence or any iterable: one epoch for each pass, each in a new order.

    >>> loader = DataLoader(range(5), batch_size=2)
    >>> list(loader)
    [array([0, 1]), array([2, 3]), array([4])]

    `batch_size`, `shuffle`, the samplers, `collate_fn` and `last_batch` are shorthand for methods of
    `Dataset`, and `seed` seeds every stage that has none. The other options change no output:

    - `num_workers` run the user's code, as a "process", a "thread" or on "ray".
    - `prefetch` bounds the batches that are made ahead.
    - `shard` is `(rank, world_size)`, "auto" to detect them, or False to give every rank everything.
    - A wait for a worker is reported after `stall_after` seconds, and is an error after `timeout`.

    `to` gives the arrays as those of "numpy", "torch", "jax" or "tensorflow", and on `device` if that is named.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        *,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        last_batch: str = "keep",
        seed: int | None = None,
        num_workers: int = 0,
        worker_type: str = "process",
        prefetch: int | None = None,
        shard: tuple[int, int] | str | bool | None = None,
        to: str | None = None,
        device: Any = None,
        stall_after: float = 30.0,
        timeout: float | None = None,
    ) -> None:
        self.dataset, self.batch_size, self.num_workers = dataset, batch_size, num_workers
        self.sampler, self.batch_sampler = sampler, batch_sampler
        plan = plan_of(dataset)
        if sampler is not None or batch_sampler is not None:
            plan = lookup.at_random(plan, "a sampler")
        plan = loader_plan(plan, batch_size, shuffle, sampler, batch_sampler, collate_fn, last_batch)
        sharding = Sharding(plan, shard, seed is not None, last_batch)
        self.marks_valid = plan.traits.batched and sharding.last_batch == "pad"
        """Whether each batch ends with a mask of its valid rows."""
        placement = placed(num_workers, worker_type, prefetch, stall_after, timeout)
        self._epochs = Epochs(plan, checked_seed(seed), placement, sharding, handover(to, device))

    def __iter__(self) -> Iterator[Any]:
        reached, idle = catch_up(self)
        if idle:
            return iter(())
        if reached and self._epochs.unused():  # made anew in the middle of a run, it must not repeat its first order
            self.set_epoch(reached)
        if begins_an_epoch():
            self._epochs.use_up()
        if (epoch := told_epoch(self.batch_sampler if self.sampler is None else self.sampler)) is not None:
            self.set_epoch(epoch)
        return iter(self._epochs)

    def __len__(self) -> int:
        """The steps that this rank takes in a whole epoch."""
        return self._epochs.ranks().steps(lookup.length(self._epochs.bound))

    def __bool__(self) -> bool:
        return self._epochs.bound.length() != 0

    def peek(self) -> Any:
        """The batch that comes next, without using it up."""
        return self._epochs.peek()

    @property
    def epoch(self) -> int:
        """The number of the pass that is under way or, after a whole pass, of the next."""
        return self._epochs.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of `epoch`. It is never needed for a new order."""
        self._epochs.set_epoch(whole("epoch", epoch))

    def steps(self, epochs: int = 1) -> int:
        """How many steps this rank takes in the next `epochs` passes. Only the stages that decide that are run."""
        return self._epochs.steps(whole("epochs", epochs))

    def skip(self, steps: int) -> None:
        """Move on by `steps`, into later epochs if need be, without making the batches that are passed over."""
        self._epochs.skip(whole("steps", steps))

    def origins(self, step: int) -> list[Origin]:
        """The source samples in this rank's batch at `step` of the current epoch, counted from 0."""
        return self._epochs.origins(whole("step", step))

    def state_dict(self) -> dict[str, Any]:
        """What has been received so far, as a little JSON. Any one rank's state serves them all."""
        return self._epochs.save(*consumer())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next pass go on from `state`, with any number of workers or ranks."""
        self._epochs.load(state)

    @property
    def failures(self) -> list[Failure]:
        """The samples that `skip_errors` has left out of the latest pass."""
        return list(self._epochs.latest[0])

    def stats(self) -> Stats:
        """Where the time of the latest pass went, and the change most likely to help. Print it."""
        return self._epochs.latest[1].stats()

    def as_keras(self, steps: int | None = None) -> Any:
        """These batches for `fit`, `evaluate` and `predict` of Keras 3, on any backend and for any number of epochs.

        Keras needs the `steps` of an epoch. A loader that has no `len()` counts those of its next pass.
        """
        framework("keras", "as_keras()")
        plan = self._epochs.bound
        if steps is not None:
            steps = whole("steps", steps, 1)
        elif not is_endless(length := plan.length()):
            steps = self._epochs.steps(1, afresh=True, most=MOST_STEPS + 1)
            if steps > MOST_STEPS and not isinstance(length, int):
                raise ValueError(
                    f"Keras needs the number of batches in an epoch, and this loader has no len() and more than "
                    f"{MOST_STEPS:,} of them. Pass it as as_keras(steps=...)."
                )
            if not steps:
                raise ValueError("the loader has no batches to give to Keras")
        return keras_data(Rounds(self, steps), lambda: element_spec(plan))

    def close(self) -> None:
        """Stop the workers. A later pass starts new ones."""
        self._epochs.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
