"""Dataset: an immutable plan. Each method checks its arguments and adds a node."""

from __future__ import annotations

import builtins
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from batchloom.blocks.block import RowStage
from batchloom.blocks.stages.by_column import Batched
from batchloom.blocks.stages.calls import Function, function_name, unpacking
from batchloom.blocks.stages.conform import Conform
from batchloom.blocks.stages.guard import Guard
from batchloom.blocks.stages.pack_rows import PackRows
from batchloom.blocks.stages.per_sample import PerSample
from batchloom.blocks.stages.tabular import Encode, Fill, StackFields, plain_labels
from batchloom.columns.forms import Array, is_array_type, to_numpy
from batchloom.columns.layout import layout_of, tree_map, tuple_layout
from batchloom.columns.pad import normalised
from batchloom.columns.tables import from_tree
from batchloom.order.arguments import choice, whole
from batchloom.order.hashing import checked_seed
from batchloom.plan import describe, traps
from batchloom.plan.node import Node, checked_length
from batchloom.plan.ops.batch import batched
from batchloom.plan.ops.bucket import bucketed
from batchloom.plan.ops.cache import Cache
from batchloom.plan.ops.concatenate import concatenated
from batchloom.plan.ops.filter import Filter, Judge
from batchloom.plan.ops.flat_map import Expand, FlatMap
from batchloom.plan.ops.interleave import Interleave, Pieces
from batchloom.plan.ops.map import Map, RandomMap
from batchloom.plan.ops.mix import mixed
from batchloom.plan.ops.pack import Pack
from batchloom.plan.ops.repeat import Repeat
from batchloom.plan.ops.repeat_each import repeated_each
from batchloom.plan.ops.sample import sampled
from batchloom.plan.ops.select import selected
from batchloom.plan.ops.shuffle import shuffled
from batchloom.plan.ops.slice import Shard, Slice, sliced
from batchloom.plan.ops.unbatch import Unbatch
from batchloom.plan.ops.zip import Zip, zipped
from batchloom.runtime import eager, lookup
from batchloom.runtime.spec import element_spec
from batchloom.runtime.view import View
from batchloom.sources import sequences
from batchloom.sources.arrays import Arrays, Range
from batchloom.sources.generators import Generated
from batchloom.sources.replaying import Replayable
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
        return dataset_of(
            Range(
                checked_length(max(0, -((numbers.start - numbers.stop) // numbers.step))), numbers.start, numbers.step
            )
        )

    def shuffle(self, buffer_size: int | None = None, *, seed: int | None = None, reshuffle: bool = True) -> Dataset:
        """A new order in each epoch. Only a stream needs `buffer_size`; other data gets a full shuffle."""
        size = None if buffer_size is None else whole("buffer_size", buffer_size, 1)
        return dataset_of(shuffled(plan_of(self), size, checked_seed(seed), reshuffle))

    def repeat(self, count: int | None = None) -> Dataset:
        """`count` passes, or endless ones. Random stages before it draw anew in each."""
        return dataset_of(Repeat(plan_of(self), None if count is None else whole("count", count)))

    def repeat_each(self, n: int) -> Dataset:
        """Each element `n` times in a row. Random stages draw anew for each copy."""
        return dataset_of(repeated_each(plan_of(self), whole("n", n, 1)))

    def take(self, n: int) -> Dataset:
        """The first `n` elements, or all if there are fewer."""
        return dataset_of(Slice(plan_of(self), stop=whole("n", n)))

    def skip(self, n: int) -> Dataset:
        """The elements after the first `n`."""
        return dataset_of(sliced(plan_of(self), whole("n", n)))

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
        plan = plan if balance is None else lookup.prepared(plan)
        return dataset_of(sampled(plan, whole("n", n), weights, balance, replace, checked_seed(seed)))

    def split(
        self,
        fractions: Sequence[float],
        *,
        seed: int = 0,
        shuffle: bool = True,
        stratify: Any = None,
        group: Any = None,
        allow_leaks: bool = False,
    ) -> tuple[Dataset, ...]:
        """Disjoint parts that never change. Each has the classes of `stratify` in proportion, and whole `group`s.

        A split that could put one sample in several parts is an error, unless `allow_leaks`.
        """
        parts = eager.split(plan_of(self), "split", fractions, None, seed, shuffle, stratify, group, not allow_leaks)
        return tuple(map(dataset_of, parts))

    def kfold(
        self, k: int, *, seed: int = 0, stratify: Any = None, group: Any = None, allow_leaks: bool = False
    ) -> list[tuple[Dataset, Dataset]]:
        """`k` pairs of a training and a validation part, with the options of `split`. Each sample validates once."""
        folds = eager.kfold(plan_of(self), whole("k", k, 2), seed, stratify, group, not allow_leaks)
        return [(dataset_of(train), dataset_of(valid)) for train, valid in folds]

    def sort(self, by: Any, reverse: bool = False) -> Dataset:
        """In the order of a field, a list of fields or a function. Equal samples keep theirs, and gaps come last."""
        return dataset_of(eager.sort(plan_of(self), by, reverse))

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
        stage = Batched if batched and not plan.traits.batched else PerSample
        return dataset_of(Map(plan, stage(function_name("map", fn), fn, field, merge)))

    def random_map(self, fn: Function, *, field: Hashable = None, seed: int | None = None) -> Dataset:
        """`fn(element, rng)`, with a NumPy generator that is new for each draw, and the same on any worker."""
        stage = PerSample(function_name("random_map", fn), fn, field, random=True)
        return dataset_of(RandomMap(plan_of(self), stage, checked_seed(seed)))

    def cast(self, dtypes: Any) -> Dataset:
        """Fields in a dtype, or a tree of them. A value that does not fit is an error."""
        return dataset_of(Map(plan_of(self), Conform("cast", dtypes)))

    def column(self, field: Hashable) -> Array:
        """The whole field as an array, as one batch would have it. Rows of different shapes are its objects."""
        return eager.column(_view_of(self).checked(), field)

    def classes(self, field: Hashable) -> list[Any]:
        """The distinct values of a field, or of its lists, sorted. A missing value is not among them."""
        return eager.classes(_view_of(self).checked(), field)

    def encode(self, field: Hashable, classes: Iterable[Any] | None = None) -> Dataset:
        """Labels as their places in `classes`, by default those of this dataset. An unknown label is an error."""
        if isinstance(classes, str | set | frozenset | Mapping):
            raise TypeError(f"classes= takes a list of labels in the order of their numbers, not {classes!r}")
        listed = Dataset.classes(self, field) if classes is None else list(plain_labels(classes))
        return _by_column(self, Encode(field, listed))

    def fill(self, values: Any) -> Dataset:
        """Missing values, which are None and NaN, replaced by one value, or by that of their field in a dict."""
        if values is None or (isinstance(values, Mapping) and not values):
            raise ValueError("fill() takes a value, or a dict with one for each field to fill")
        return _by_column(self, Fill("fill", dict(values) if isinstance(values, Mapping) else {None: values}))

    def stack(self, fields: Iterable[Hashable], into: Hashable, dtype: Any = np.float32) -> Dataset:
        """Fields of numbers as one vector, the field `into`, which takes their place."""
        listed = [] if isinstance(fields, str | set | frozenset) else list(fields)
        if not listed:
            raise TypeError(f"stack() takes a list of fields in the order of the vector, not {fields!r}")
        return _by_column(self, StackFields(listed, into, dtype))

    def filter(self, fn: Function, *, batched: bool = False) -> Dataset:
        """The elements for which `fn` is true; if `batched`, it takes columns and gives a boolean for each row."""
        return dataset_of(Filter(plan_of(self), Judge(fn, batched)))

    def flat_map(self, fn: Function) -> Dataset:
        """All the elements of the iterables that `fn` makes of these."""
        return dataset_of(FlatMap(plan_of(self), Expand(fn, _check_flattened)))

    def window(self, size: int, shift: int = 1, *, group: Any = None) -> Dataset:
        """Runs of `size` elements as arrays, `shift` apart. None is short, and none crosses a change of `group`."""
        return dataset_of(eager.window(plan_of(self), whole("size", size, 1), whole("shift", shift, 1), group))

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

        A disk cache is rebuilt when its source, your code or what that names changes; `key` stands in for the last two.
        """
        traps.check_cacheable(plan := plan_of(self))
        if path is None:
            return dataset_of(Cache(plan))
        from batchloom.files.store.disk_cache import DiskCache  # with its hashing and locking, it is slow to import

        return dataset_of(DiskCache(plan, folder=os.path.abspath(os.path.expanduser(path)), key=key, plan_of=_plan_in))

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
        max_tokens: float | Mapping[Any, float] | None = None,
        by: Any = None,
        boundaries: Any = None,
        pad: Any = 0,
        last_batch: str = "keep",
        seed: int | None = None,
    ) -> Dataset:
        """Padded batches of rows of like length: `batch_size` rows, or as many as fit `max_tokens` once padded.

        `max_tokens` may be a dict of the fields' budgets. `by` is the field, or a function, that gives the length.
        With `boundaries`, batches are padded to those.
        """
        plan = plan_of(self)
        return dataset_of(bucketed(plan, batch_size, max_tokens, by, boundaries, pad, last_batch, checked_seed(seed)))

    def pack(
        self, length: int, *, pad: Any = 0, overlong: str = "error", mask_first: Mapping[Any, Any] | None = None
    ) -> Dataset:
        """Dict samples of sequences, fitted whole into rows of `length`, with `segment_ids` and `positions`."""
        stage = PackRows(whole("length", length, 1), normalised(pad), dict(mask_first or {}))
        return dataset_of(
            Pack(plan_of(self), stage.length, choice("overlong", overlong, ("error", "truncate", "split")), stage)
        )

    def unbatch(self) -> Dataset:
        """The rows of each element."""
        return dataset_of(Unbatch(plan_of(self)))

    def __len__(self) -> int:
        return lookup.length(_own_view(self, "__len__").plan)

    def __bool__(self) -> bool:
        return plan_of(self).length() != 0

    def __getitem__(self, index: Any) -> Any:
        """An element of epoch 0. A slice, or a list of indices, gives a dataset."""
        view = _own_view(self, "__getitem__")
        if type(index) is str:
            raise TypeError(f"a dataset is indexed by position. For one field, use column({index!r}).")
        if type(index) is int or not (isinstance(index, slice | list | builtins.range) or getattr(index, "ndim", None)):
            return view.elements.one(index)
        if isinstance(index, slice):
            index = builtins.range(lookup.length(view.plan))[index]
            if index.step > 0:
                return dataset_of(sliced(view.plan, index.start, index.stop, index.step))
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
    _ = plan.traits  # one node at a time, and now, so that a plan that is too deep is refused where it grows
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


def _view_of(dataset: Dataset) -> View:
    own = vars(dataset).get(VIEW)
    return own if (plan := plan_of(dataset)) is getattr(own, "plan", None) else View(plan)  # type: ignore[return-value]


def _by_column(dataset: Dataset, stage: RowStage) -> Dataset:
    if (plan := plan_of(dataset)).traits.batched:
        raise ValueError(f"{stage.name}() takes samples, not batches. Put it before the batching.")
    return dataset_of(Map(plan, stage))


def _overrides(dataset: Dataset, method: str) -> bool:
    return getattr(type(dataset), method) is not getattr(Dataset, method)


def _own_view(dataset: Dataset, method: str) -> View:
    view: View | None = vars(dataset).get(VIEW)
    if view is None:
        raise TypeError(f"{type(dataset).__name__} does not define {method}")
    return view


def _plan_in(value: Any) -> Node | None:
    return _own_view(value, "__getitem__").plan if isinstance(value, Dataset) and VIEW in vars(value) else None


def _zipped(tree: Any) -> Node:
    layout = None if isinstance(tree, Dataset) else layout_of(tree)
    if layout is None:
        return plan_of(tree)
    if not layout.keys:
        raise ValueError("zip() needs at least one dataset")
    return zipped([_zipped(value) for value in layout.values(tree)], layout)


def _opened(fn: Function, sample: Any) -> Node:
    inner = fn(sample)
    return plan_of(inner) if isinstance(inner, Dataset) else Pieces(plan_of(inner))


def _check_flattened(outputs: Any) -> None:
    if isinstance(outputs, Dataset):
        traps.check_flattenable(plan_of(outputs))


def _as_numpy(leaf: Any, path: Any) -> Any:
    return to_numpy(leaf)[0] if is_array_type(type(leaf)) else leaf
