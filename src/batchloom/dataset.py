"""Dataset: an immutable plan. Each method checks its arguments and adds a node."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from batchloom.blocks.stages.by_column import Batched
from batchloom.blocks.stages.calls import Function, function_name, unpacking
from batchloom.blocks.stages.conform import Conform
from batchloom.blocks.stages.guard import Guard
from batchloom.blocks.stages.pack_rows import PackRows
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.columns.forms import is_array_type, to_numpy
from batchloom.columns.layout import layout_of, tree_map, tuple_layout
from batchloom.columns.pad import normalised
from batchloom.columns.tables import from_tree
from batchloom.order.arguments import choice, whole
from batchloom.order.hashing import checked_seed
from batchloom.plan import describe, traps
from batchloom.plan.node import Node, count_of, is_endless
from batchloom.plan.ops.batch import batched
from batchloom.plan.ops.bucket import bucketed
from batchloom.plan.ops.cache import Cache
from batchloom.plan.ops.combine import Zip, concatenated
from batchloom.plan.ops.filter import Filter, Judge, random_access
from batchloom.plan.ops.flatten import FlatMap, Unbatch, flat_mapping, unbatching
from batchloom.plan.ops.interleave import Interleave
from batchloom.plan.ops.map import Map, RandomMap
from batchloom.plan.ops.mix import mixed
from batchloom.plan.ops.pack import Pack
from batchloom.plan.ops.repeat import Repeat
from batchloom.plan.ops.sample import sampled
from batchloom.plan.ops.select import selected
from batchloom.plan.ops.shuffle import shuffled
from batchloom.plan.ops.slice import Shard, Slice
from batchloom.plan.ops.sliding import sliding
from batchloom.plan.ops.split import checked_fractions, split_indexed, split_stream
from batchloom.runtime import lookup
from batchloom.runtime.passes import prepare
from batchloom.runtime.spec import element_spec
from batchloom.runtime.view import View
from batchloom.sources import sequences
from batchloom.sources.arrays import Arrays, Range
from batchloom.sources.generators import Generated, Replayable
from batchloom.sources.shorthand import any_source

VIEW = "_batchloom_view"


class Dataset:
    """Samples, and what is to be done with them. Methods return new datasets.

    >>> list(Dataset.range(5).map(lambda x: x * x).batch(2))
    [array([0, 1]), array([4, 9]), array([16])]

    A subclass with `__len__` and `__getitem__`, or with `__iter__`, gets every method.
    """

    @staticmethod
    def from_tensor_slices(tree: Any) -> Dataset:
        """The rows of arrays or lists, in any nesting of dicts and tuples."""
        return dataset_of(Arrays(from_tree(tree, source=True)))

    @staticmethod
    def from_sequence(sequence: Any) -> Dataset:
        """Anything with `__len__` and `__getitem__`, read live."""
        return dataset_of(plan_of(sequence) if isinstance(sequence, Dataset) else sequences.from_sequence(sequence))

    @staticmethod
    def from_factory(open_fn: Callable[[], Any]) -> Dataset:
        """The sequence that `open_fn()` gives, opened once in each worker: for HDF5, LMDB and the like."""
        return dataset_of(sequences.from_factory(open_fn))

    @staticmethod
    def from_generator(fn: Callable[[], Iterable[Any]], dtypes: Any = None, shapes: Any = None) -> Dataset:
        """What `fn()` yields in each pass, cast to a tree of `dtypes` and checked against one of `shapes`."""
        plan: Node = Generated(Replayable(function_name("from_generator", fn), fn))
        if dtypes is not None or shapes is not None:
            plan = Map(plan, Conform("from_generator", dtypes, shapes))
        return dataset_of(plan)

    @staticmethod
    def range(*bounds: int) -> Dataset:
        """The integers of Python's `range`."""
        numbers = builtins.range(*bounds)
        return dataset_of(Range(len(numbers), numbers.start, numbers.step))

    def shuffle(self, buffer_size: int | None = None, *, seed: int | None = None, reshuffle: bool = True) -> Dataset:
        """A new order in each epoch. Only a stream needs `buffer_size`; other data gets a full shuffle."""
        size = None if buffer_size is None else whole("buffer_size", buffer_size, 1)
        return dataset_of(shuffled(plan_of(self), size, checked_seed(seed), reshuffle))

    def repeat(self, count: int | None = None) -> Dataset:
        """`count` passes, or endless ones. Random stages before it draw anew in each."""
        return dataset_of(Repeat(plan_of(self), None if count is None else whole("count", count)))

    def take(self, n: int) -> Dataset:
        """The first `n` elements, or all if there are fewer."""
        return dataset_of(Slice(plan_of(self), stop=whole("n", n)))

    def skip(self, n: int) -> Dataset:
        """The elements after the first `n`."""
        traps.check_fixed_order(plan := plan_of(self), "skip")
        return dataset_of(Slice(plan, start=whole("n", n)))

    def select(self, indices: Iterable[int]) -> Dataset:
        """The elements at `indices`, which may repeat."""
        return dataset_of(selected(lookup.at_random(plan_of(self), "select()"), indices))

    def shard(self, count: int, index: int) -> Dataset:
        """Every `count`th element from `index` on. For training on several ranks, use the loader's `shard=`."""
        if whole("index", index) >= whole("count", count, 1):
            raise ValueError(f"shard {index} is outside {count} shards, which go from 0 to {count - 1}")
        return dataset_of(Shard(plan_of(self), int(index), None, int(count)))

    def sample(
        self, n: int, *, weights: Any = None, balance: Any = None, replace: bool = True, seed: int | None = None
    ) -> Dataset:
        """`n` draws, anew in each epoch: uniform, by `weights`, or equally from each class of the field `balance`."""
        plan = lookup.at_random(plan_of(self), "sample()")
        plan = plan if balance is None else prepare(plan)
        return dataset_of(sampled(plan, whole("n", n), weights, balance, replace, checked_seed(seed)))

    def split(
        self,
        fractions: Sequence[float],
        *,
        seed: int = 0,
        shuffle: bool = True,
        stratify: Any = None,
        group: Any = None,
    ) -> tuple[Dataset, ...]:
        """Disjoint parts that never change. Each has the classes of `stratify` in proportion, and whole `group`s."""
        traps.check_fixed_order(plan := plan_of(self), "split")
        if group is None:
            traps.warn_of_repeats(plan)
        seed, plain = whole("seed", seed), stratify is None and group is None
        if plain and shuffle and not is_endless(plan.length()) and random_access(plan) is None:
            parts = split_stream(plan, checked_fractions(fractions, None), seed)
        else:
            plan = lookup.at_random(plan, "split()" if plain and shuffle else "split() with these options")
            shares = checked_fractions(fractions, count_of(plan))
            parts = split_indexed(plan if plain else prepare(plan), shares, seed, shuffle, stratify, group)
        return tuple(map(dataset_of, parts))

    def concatenate(self, other: Any) -> Dataset:
        """These elements, then those of `other`."""
        return dataset_of(concatenated([plan_of(self), plan_of(other)]))

    @staticmethod
    def zip(*datasets: Any) -> Dataset:
        """Elements side by side until the shortest ends. Takes several datasets, or a tuple or dict of them."""
        tree = datasets[0] if len(datasets) == 1 and isinstance(datasets[0], tuple | list | Mapping) else datasets
        return dataset_of(_zipped(tuple(tree) if isinstance(tree, list) else tree))

    @staticmethod
    def mix(
        datasets: Sequence[Any], weights: Sequence[float] | None = None, *, seed: int | None = None, until: str = "all"
    ) -> Dataset:
        """Datasets in the proportions of `weights`, until the "first" ends or "all" have, restarting the others."""
        if isinstance(datasets, Dataset):
            raise TypeError("mix() takes a list of datasets: Dataset.mix([a, b], weights)")
        plans = list(map(plan_of, datasets))
        return dataset_of(mixed(plans, weights, checked_seed(seed), choice("until", until, ("all", "first"))))

    def interleave(self, fn: Function, cycle_length: int) -> Dataset:
        """One element at a time from `cycle_length` of the datasets, or iterables, that `fn` makes of these."""
        name, width = function_name("interleave", fn), whole("cycle_length", cycle_length, 1)
        return dataset_of(Interleave(plan_of(self), name, fn, partial(_opened, unpacking(fn)), width))

    def enumerate(self, start: int = 0) -> Dataset:
        """Pairs of a running number and an element."""
        return dataset_of(Zip([Range(None, whole("start", start)), plan_of(self)], tuple_layout(2), lead=1))

    def map(self, fn: Function, *, field: Hashable = None, batched: bool = False, merge: bool = False) -> Dataset:
        """`fn` on each element or on its `field`; if `batched`, on columns of many. `merge` adds the new keys."""
        plan = plan_of(self)
        stage = Batched if batched and not plan.batched else PerSample
        return dataset_of(Map(plan, stage(function_name("map", fn), fn, field, merge)))

    def random_map(self, fn: Function, *, field: Hashable = None, seed: int | None = None) -> Dataset:
        """`fn(element, rng)`, with a NumPy generator that is new for each draw, and the same on any worker."""
        stage = PerSample(function_name("random_map", fn), fn, field, random=True)
        return dataset_of(RandomMap(plan_of(self), stage, checked_seed(seed)))

    def cast(self, dtypes: Any) -> Dataset:
        """Fields in a dtype, or a tree of them. A value that does not fit is an error."""
        return dataset_of(Map(plan_of(self), Conform("cast", dtypes)))

    def filter(self, fn: Function, *, batched: bool = False) -> Dataset:
        """The elements for which `fn` is true; if `batched`, it takes columns and gives a boolean for each row."""
        return dataset_of(Filter(plan_of(self), Judge(fn, batched)))

    def flat_map(self, fn: Function) -> Dataset:
        """All the elements of the iterables that `fn` makes of these."""
        return dataset_of(FlatMap(plan_of(self), flat_mapping(fn, _check_flattened)))

    def window(self, size: int, shift: int = 1, *, group: Any = None) -> Dataset:
        """Runs of `size` elements as arrays, `shift` apart. None is short, and none crosses a change of `group`."""
        plan = plan_of(self)
        plan = prepare(plan) if group is not None and plan.indexed else plan
        return dataset_of(sliding(plan, whole("size", size, 1), whole("shift", shift, 1), group))

    def map_images(
        self, *ops: Any, field: Hashable = None, boxes: Any = None, masks: Any = None, seed: int | None = None
    ) -> Dataset:
        """Decode files, bytes or arrays and apply `vision` operations in one step. `boxes` and `masks` follow."""
        from batchloom.vision.plan import mapped_images  # it loads the image libraries

        return dataset_of(mapped_images(plan_of(self), ops, field, boxes, masks, checked_seed(seed)))

    def skip_errors(self, limit: int | None = 100, retries: int = 0) -> Dataset:
        """Leave out up to `limit` samples an epoch on which an earlier stage fails. `loader.failures` lists them."""
        guard = Guard(None if limit is None else whole("limit", limit), whole("retries", retries))
        return dataset_of(Map(plan_of(self), guard))

    def cache(self, path: str | os.PathLike[str] | None = None, *, key: str | None = None) -> Dataset:
        """Compute each element once, and keep it in memory or in the folder `path`.

        A disk cache is rebuilt when its source or an earlier function changes; `key` stands in for the functions.
        """
        traps.check_cacheable(plan := plan_of(self))
        if path is None:
            return dataset_of(Cache(plan))
        from batchloom.files.store.disk_cache import DiskCache  # with its hashing and locking, it is slow to import

        return dataset_of(DiskCache(plan, folder=os.path.abspath(os.path.expanduser(path)), key=key))

    def batch(self, n: int, *, last_batch: str = "keep", collate_fn: Function | None = None) -> Dataset:
        """Runs of `n` elements, stacked. A short last one is kept, discarded, or with "pad" filled and masked."""
        return dataset_of(batched(plan_of(self), "batch", n, last_batch, None, collate_fn))

    def padded_batch(self, n: int, pad: Any = 0, *, last_batch: str = "keep") -> Dataset:
        """As `batch`, padded to each batch's longest with a value, a `Pad`, or a tree of them."""
        return dataset_of(batched(plan_of(self), "padded_batch", n, last_batch, normalised(pad), None))

    def bucket_batch(
        self,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        by: Any = None,
        boundaries: Any = None,
        pad: Any = 0,
        last_batch: str = "keep",
        seed: int | None = None,
    ) -> Dataset:
        """Padded batches of rows of like length: `batch_size` rows, or as many as fit `max_tokens` once padded.

        `by` is the field, or a function, that gives the length. With `boundaries`, batches are padded to those.
        """
        plan = plan_of(self)
        return dataset_of(bucketed(plan, batch_size, max_tokens, by, boundaries, pad, last_batch, checked_seed(seed)))

    def pack(
        self, length: int, *, pad: Any = 0, overlong: str = "error", mask_first: Mapping[Any, Any] | None = None
    ) -> Dataset:
        """Dict samples of sequences, fitted whole into rows of `length`, with `segment_ids` and `positions`."""
        stage = PackRows(whole("length", length, 1), normalised(pad), dict(mask_first or {}))
        return dataset_of(Pack(plan_of(self), stage, choice("overlong", overlong, ("error", "truncate", "split"))))

    def unbatch(self) -> Dataset:
        """The rows of each element."""
        return dataset_of(Unbatch(plan_of(self), unbatching()))

    def __len__(self) -> int:
        return lookup.length(_own_view(self, "__len__").plan)

    def __bool__(self) -> bool:
        return plan_of(self).length() != 0

    def __getitem__(self, index: Any) -> Any:
        """An element of epoch 0. A slice, or a list of indices, gives a dataset."""
        view = _own_view(self, "__getitem__")
        if type(index) is str:
            raise TypeError(f"a dataset is indexed by position. For one field, use map(lambda row: row[{index!r}]).")
        if type(index) is int or not (isinstance(index, slice | list | builtins.range) or getattr(index, "ndim", None)):
            return view.elements.one(index)
        if isinstance(index, slice):
            index = builtins.range(lookup.length(view.plan))[index]
            if index.start:
                traps.check_fixed_order(view.plan, "skip")
            if index.step > 0:
                return dataset_of(Slice(view.plan, index.start, index.stop, index.step))
        return dataset_of(selected(lookup.at_random(view.plan, "indexing"), index))

    @property
    def __getitems__(self) -> Callable[[Sequence[int]], list[Any]] | None:
        """The read of many indices that torch's loader uses. A subclass with its own `__getitem__` has none."""
        view: View | None = vars(self).get(VIEW)
        if view is None or _overrides(self, "__getitem__"):
            return None
        return lambda indices: view.elements.for_torch(indices)

    def __iter__(self) -> Iterator[Any]:
        return iter(View(plan_of(self)) if _overrides(self, "__getitem__") else _own_view(self, "__iter__"))

    def as_numpy_iterator(self) -> Iterator[Any]:
        """The elements, with tensors as NumPy arrays."""
        return builtins.map(partial(tree_map, _as_numpy), self)

    def explain(self) -> str:
        """A table of the stages: what each gives, and how and where it runs."""
        return describe.explained(plan_of(self))

    def __repr__(self) -> str:
        view: View | None = vars(self).get(VIEW)
        if view is None:
            return f"<{type(self).__name__}>"
        return f"<{type(self).__name__}: {describe.summary(view.plan)}; {describe.count(view.plan)}>"

    @cached_property
    def element_spec(self) -> Any:
        """The elements' structure with a `Spec` for each field, judged by the first few."""
        return element_spec(View(plan_of(self)).bound)


class ArrayDataset(Dataset):
    """Tuples of the rows of arrays, memory maps, tensors or lists; for one argument, the bare rows.

    >>> ArrayDataset([1, 2, 3], [[2, 2], [3, 3], [4, 4]])[0]
    (1, [2, 2])
    """

    def __init__(self, *arrays: Any) -> None:
        adopt(self, Arrays(from_tree(arrays[0] if len(arrays) == 1 else arrays, source=True)))


def adopt(dataset: Dataset, plan: Node) -> Dataset:
    """Make `plan` that of `dataset`. A subclass may use any attribute, so this goes past them all."""
    vars(dataset)[VIEW] = View(plan)
    return dataset


def dataset_of(plan: Node) -> Dataset:
    return adopt(object.__new__(Dataset), plan)


def plan_of(data: Any) -> Node:
    """The plan of a dataset, of a user's subclass, of a sequence or of an iterable."""
    if not isinstance(data, Dataset):
        return any_source(data)
    if _overrides(data, "__getitem__"):
        return sequences.from_sequence(data)
    if _overrides(data, "__iter__"):
        return Generated(Replayable.of(data))
    return _own_view(data, "__getitem__").plan


def _overrides(dataset: Dataset, method: str) -> bool:
    return getattr(type(dataset), method) is not getattr(Dataset, method)


def _own_view(dataset: Dataset, method: str) -> View:
    view: View | None = vars(dataset).get(VIEW)
    if view is None:
        raise TypeError(f"{type(dataset).__name__} does not define {method}")
    return view


def _zipped(tree: Any) -> Node:
    layout = None if isinstance(tree, Dataset) else layout_of(tree)
    if layout is None:
        return plan_of(tree)
    if not layout.keys:
        raise ValueError("zip() needs at least one dataset")
    return Zip([_zipped(value) for value in layout.values(tree)], layout)


def _opened(fn: Function, sample: Any) -> Node:
    return plan_of(fn(sample))


def _check_flattened(outputs: Any) -> None:
    if isinstance(outputs, Dataset):
        traps.check_flattenable(plan_of(outputs))


def _as_numpy(leaf: Any, path: Any) -> Any:
    return to_numpy(leaf)[0] if is_array_type(type(leaf)) else leaf
