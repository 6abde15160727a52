"""What is timed. A case has batchloom's form, and the best forms of the peers that have the feature."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks.harness.definitions import Epochs
from benchmarks.sweep import data, files, peers
from benchmarks.sweep.data import Rows

BATCH = 128


@dataclass(frozen=True)
class Case:
    """`ours(bl, data)` gives a Dataset; `others` maps a library to a function of the data.

    `most` bounds the size where samples are large. A `random` case's sides draw different rows.
    `drop_in(loader class, data)` gives a loader, for cases that torch's signature can say.
    """

    data: Callable
    ours: Callable
    others: dict
    most: int = 10**7
    random: bool = False
    drop_in: Callable | None = None


def slices(bl, tree):
    return bl.Dataset.from_tensor_slices(tree)


def shape(make, size, most):
    others = {"torch": partial(peers.torch_gather, size), "tensorflow": partial(peers.tf_gather, size)}
    return Case(make, lambda bl, tree: slices(bl, tree).shuffle().batch(size), others, most)


def padded(make, size, most, pad=lambda bl: 0):
    others = {"torch": partial(peers.torch_padded, size)}
    if make is not data.uneven:
        others["tensorflow"] = partial(peers.tf_padded, size)
    return Case(make, lambda bl, tree: slices(bl, tree).shuffle().padded_batch(size, pad(bl)), others, most)


def operation(ours, theirs=None, make=data.table, batches=False, **options):
    """An operation on samples, then batches. tf.data often spells it as we do; or `theirs` makes the `batches`."""

    def tensorflow(tree):
        import tensorflow as tf

        source = tf.data.Dataset.from_tensor_slices(tree)
        made = ours(source) if theirs is None else theirs(tf, source)
        return made if batches else made.batch(BATCH)

    return Case(make, lambda bl, tree: ours(slices(bl, tree)).batch(BATCH), {"tensorflow": tensorflow}, **options)


def python(ours, theirs, make=data.table, most=10**7, **options):
    """Something that takes Python code, which in torch goes in a dataset or a sampler."""

    def drop_in(loader, made):
        return loader(batch_size=BATCH, **theirs(made))

    others = {"torch": partial(peers.with_torch_loader, drop_in)}
    return Case(make, lambda bl, made: ours(bl, made).batch(BATCH), others, most, drop_in=drop_in, **options)


def doubled(row):
    return {"x": row["x"] * 2, "y": row["y"]}


def jittered(row, rng):
    return {"x": row["x"] + rng.random(), "y": row["y"]}


def weights(tree):
    return 1.0 + tree["y"]


def on_disk(dataset):
    folder = tempfile.TemporaryDirectory()
    cached = dataset.cache(folder.name)
    peers.KEPT.append(folder)
    return cached


def numbers(size):
    return np.arange(size, dtype=np.int32)


def chosen(ours, sampler):
    """Rows that a plan picks, against torch gathering those that a sampler does."""
    others = {"torch": lambda tree: peers.torch_gather(BATCH, tree, sampler(tree))}
    return Case(data.table, lambda bl, tree: ours(slices(bl, tree), tree).batch(BATCH), others, random=True)


def half(tree):
    return np.random.default_rng(0).permutation(len(tree["y"]))[::2].tolist()


CASES = {
    **{
        f"{make.__name__}, batch {size}": shape(make, size, most)
        for make, most in ((data.table, 10**7), (data.strings, 10**7), (data.nested, 10**7), (data.wide, 10**5))
        for size in (1, BATCH, 4096)
    },
    **{
        f"{make.__name__}, padded batch {size}": padded(make, size, most)
        for make, most in ((data.ragged, 10**6), (data.frames, 10**5), (data.uneven, 10**5))
        for size in (1, BATCH, 4096)
    },
    "Pad(side, multiple)": padded(data.ragged, BATCH, 10**6, lambda bl: bl.Pad(side="left", multiple=8)),
    "Pad(mask, lengths)": Case(
        data.ragged,
        lambda bl, tree: slices(bl, tree).shuffle().padded_batch(BATCH, bl.Pad(mask="mask", lengths="n")),
        {"torch": partial(peers.torch_padded, BATCH, extras=True)},
        10**6,
    ),
    "AsList": Case(
        data.ragged,
        lambda bl, tree: slices(bl, tree).shuffle().padded_batch(BATCH, bl.AsList),
        {"torch": partial(peers.torch_listed, BATCH)},
        10**6,
    ),
    "Ragged": Case(
        data.ragged,
        lambda bl, tree: slices(bl, tree).shuffle().padded_batch(BATCH, bl.Ragged).map(lambda b: b["ids"].values),
        {"tensorflow": partial(peers.tf_padded, BATCH, dense=False)},
        10**6,
    ),
    "bucket_batch(max_tokens)": Case(
        data.frames,
        lambda bl, tree: slices(bl, tree).shuffle().bucket_batch(max_tokens=2048),
        {"tensorflow": peers.tf_bucketed},
        10**5,
    ),
    "pack": Case(
        data.ragged,
        lambda bl, tree: slices(bl, tree).shuffle().pack(128).batch(16).map(lambda batch: batch["ids"]),
        {"by hand": peers.packed},
        10**6,
    ),
    "repeat": operation(lambda ds: ds.repeat(3)),
    "take, skip": operation(lambda ds: ds.skip(100).take(10**8)),
    "shard": operation(lambda ds: ds.shard(3, 1)),
    "concatenate": operation(lambda ds: ds.concatenate(ds)),
    "zip": operation(lambda ds: type(ds).zip((ds, ds))),
    "enumerate": operation(lambda ds: ds.enumerate()),
    "mix": operation(
        lambda ds: type(ds).mix([ds, ds], [1, 2], until="first"),
        lambda tf, ds: tf.data.Dataset.sample_from_datasets([ds, ds], [1.0, 2.0], stop_on_empty_dataset=True),
        random=True,
    ),
    "interleave": Case(
        data.table,
        lambda bl, tree: bl.Dataset.range(8).interleave(partial(slices(bl, tree).shard, 8), 4).batch(BATCH),
        {"tensorflow": partial(peers.tf_interleaved, BATCH)},
    ),
    "cast": operation(
        lambda ds: ds.cast({"y": np.float32}),
        lambda tf, ds: ds.batch(BATCH).map(lambda rows: {**rows, "y": tf.cast(rows["y"], tf.float32)}),
        batches=True,
    ),
    "map, batched": Case(
        data.table,
        lambda bl, tree: slices(bl, tree).shuffle().map(doubled, batched=True).batch(BATCH),
        {"tensorflow": lambda tree: peers.tf_gather(BATCH, tree).map(doubled)},
    ),
    "filter": operation(lambda ds: ds.filter(lambda row: row["y"] > 2)),
    "filter, batched": operation(
        lambda ds: ds.filter(lambda row: row["y"] > 2, batched=True),
        lambda tf, ds: ds.batch(4096).map(lambda rows: {key: rows[key][rows["y"] > 2] for key in rows}).rebatch(BATCH),
        batches=True,
    ),
    "flat_map": operation(
        lambda ds: ds.flat_map(lambda row: [row, row]),
        lambda tf, ds: ds.flat_map(lambda row: tf.data.Dataset.from_tensors(row).repeat(2)),
    ),
    "window": Case(
        numbers,
        lambda bl, values: slices(bl, values).window(16, 4).batch(BATCH),
        {"tensorflow": partial(peers.tf_windows, BATCH)},
    ),
    "unbatch": operation(lambda ds: ds.batch(32).unbatch()),
    "cache": operation(lambda ds: ds.map(doubled).cache(), lambda tf, ds: peers.tf_cached(ds.map(doubled)), most=10**5),
    "cache(path)": operation(
        lambda ds: on_disk(ds.map(doubled)), lambda tf, ds: peers.tf_cached(ds.map(doubled)), most=10**5
    ),
    "cache(path), strings": operation(on_disk, lambda tf, ds: peers.tf_cached(ds), data.strings, most=10**5),
    "skip_errors": operation(lambda ds: ds.skip_errors(), lambda tf, ds: ds.ignore_errors()),
    "last_batch='pad'": Case(
        data.table,
        lambda bl, tree: slices(bl, tree).shuffle().batch(BATCH, last_batch="pad"),
        {"torch": partial(peers.torch_gather, BATCH)},
        random=True,
    ),
    "range": Case(
        int,
        lambda bl, size: bl.Dataset.range(size).batch(BATCH),
        {"tensorflow": lambda size: peers.tf_range(size).batch(BATCH)},
    ),
    "no batches": Case(
        data.table,
        slices,
        {"torch": partial(peers.with_torch_loader, lambda loader, tree: loader(Rows(tree), None, collate_fn=dict))},
    ),
    "ds[i]": Case(
        data.table,
        lambda bl, tree: bl.Dataset.from_sequence(peers.Through(slices(bl, tree))),
        {"by hand": lambda tree: peers.Each(Rows(tree))},
    ),
    "select": chosen(lambda ds, tree: ds.select(half(tree)), half),
    "split": chosen(lambda ds, tree: ds.split([0.5, 0.5])[0], half),
    "split(stratify)": chosen(lambda ds, tree: ds.split([0.5, 0.5], stratify="y")[0], half),
    "sample(weights)": chosen(
        lambda ds, tree: ds.sample(len(ds), weights=weights(tree)), lambda tree: peers.weighted(weights(tree))
    ),
    "sample(balance)": chosen(
        lambda ds, tree: ds.sample(len(ds), balance="y"),
        lambda tree: peers.weighted(1 / np.bincount(tree["y"])[tree["y"]]),
    ),
    "map": python(
        lambda bl, tree: slices(bl, tree).shuffle().map(doubled),
        lambda tree: {"dataset": peers.Through(Rows(tree), doubled), "shuffle": True},
    ),
    "map(field)": python(
        lambda bl, tree: slices(bl, tree).shuffle().map(lambda x: x * 2, field="x"),
        lambda tree: {"dataset": peers.Through(Rows(tree), doubled), "shuffle": True},
    ),
    "random_map": python(
        lambda bl, tree: slices(bl, tree).shuffle().random_map(jittered),
        lambda tree: {
            "dataset": peers.Through(Rows(tree), partial(jittered, rng=np.random.default_rng())),
            "shuffle": True,
        },
        random=True,
    ),
    **{
        f"a user's dataset, {make.__name__}": python(
            lambda bl, tree: bl.Dataset.from_sequence(Rows(tree)).shuffle(),
            lambda tree: {"dataset": Rows(tree), "shuffle": True},
            make,
            most,
        )
        for make, most in ((data.table, 10**7), (data.strings, 10**7), (data.nested, 10**7), (data.wide, 10**5))
    },
    **{
        f"read {suffix}, cold": Case(
            partial(files.written, suffix),
            lambda bl, path: Epochs(lambda: bl.read(path).shuffle().batch(BATCH)),
            {"by hand": partial(files.by_hand, BATCH)},
            10**6,
        )
        for suffix in ("csv", "jsonl", "parquet", "arrow")
    },
    "from_factory": python(
        lambda bl, tree: bl.Dataset.from_factory(lambda: Rows(tree)), lambda tree: {"dataset": Rows(tree)}
    ),
    "a list of dicts": python(
        lambda bl, rows: bl.Dataset.from_sequence(rows).shuffle(),
        lambda rows: {"dataset": rows, "shuffle": True},
        data.records,
        10**6,
    ),
    "from_generator": python(
        lambda bl, rows: bl.Dataset.from_generator(lambda: rows),
        lambda rows: {"dataset": peers.stream(rows)},
        data.records,
        10**6,
    ),
    "from_generator, shuffled": python(
        lambda bl, rows: bl.Dataset.from_generator(lambda: rows).shuffle(1000),
        lambda rows: {"dataset": peers.stream(rows).shuffle(buffer_size=1000), "shuffle": True},
        data.records,
        10**6,
    ),
}
