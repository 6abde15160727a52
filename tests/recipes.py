"""Random plans as lists of operations and their options, whose samples carry the source rows that they are made of."""

import random

import numpy as np

import batchloom as bl
from batchloom import Dataset
from tests.plans import written


def made_of(*roots, noise=0.0):
    return {"roots": np.array(roots), "key": int(roots[0]) % 5, "noise": noise}


def merged(*samples):
    return made_of(*np.concatenate([np.ravel(each["roots"]) for each in samples]), noise=np.sum(samples[0]["noise"]))


def source(kind, size, first=0):
    """Its roots are its indices, counted from `first`."""
    samples = [made_of(first + index) for index in range(size)]
    if kind in ("file", "large file"):
        rows = bl.read(written(size, first), budget=1 << 16 if kind == "large file" else 1 << 30)
        return rows.map(lambda row: made_of(row["id"]))
    if kind == "shuffling generator":
        return Dataset.from_generator(lambda: random.sample(samples, size))
    return Dataset.from_generator(lambda: samples) if kind == "generator" else bl.ArrayDataset(samples)


def fragile(each):
    assert each["roots"][0] % 11
    return each


def inner(each, shuffle):
    pieces = bl.ArrayDataset([made_of(*each["roots"])] * 2)
    return pieces.shuffle() if shuffle else list(pieces)


YES_OR_NO = False, True
OPERATIONS = {
    "shuffle": (
        lambda ds, **given: ds.shuffle(**given),
        {"buffer_size": (5, 50), "seed": (1, 2), "reshuffle": YES_OR_NO},
    ),
    "repeat": (lambda ds, count: ds.repeat(count), {"count": (1, 2)}),
    "repeat_each": (lambda ds, n: ds.repeat_each(n), {"n": (1, 2)}),
    "take": (lambda ds, n: ds.take(n), {"n": (30, 200)}),
    "skip": (lambda ds, n: ds.skip(n), {"n": (1, 7)}),
    "select": (lambda ds, step: ds.select([*range(0, 20, step), 3]), {"step": (1, 2)}),
    "sample": (lambda ds, replace, power: weighted(ds, replace, power), {"replace": YES_OR_NO, "power": (0, 1)}),
    "sort": (lambda ds, reverse: ds.sort("key", reverse), {"reverse": YES_OR_NO}),
    "split": (lambda ds, seed, part: ds.split([0.5, 0.5], seed=seed)[part], {"seed": (0, 1), "part": (0, 1)}),
    "kfold": (lambda ds, k, fold: ds.kfold(k)[fold][0], {"k": (2, 3), "fold": (0, 1)}),
    "filter": (lambda ds: ds.filter(lambda each: each["key"] and each["noise"] < 0.8), {}),
    "random_map": (
        lambda ds, seed: ds.random_map(lambda _, rng: rng.random(), field="noise", seed=seed),
        {"seed": (1, 2)},
    ),
    "fill": (lambda ds, value: ds.map(lambda key: key or None, field="key").fill({"key": value}), {"value": (0, 1)}),
    "flat_map": (lambda ds: ds.flat_map(lambda each: [each] * (each["key"] % 3)), {}),
    "interleave": (
        lambda ds, width: ds.interleave(lambda each: inner(each, each["key"] % 2), width),
        {"width": (1, 3)},
    ),
    "window": (lambda ds, size, shift: ds.window(size, shift).map(merged), {"size": (2, 3), "shift": (1, 3)}),
    "rebatch": (lambda ds, n, last: ds.batch(n, last_batch=last).unbatch(), {"n": (3, 8), "last": ("keep", "discard")}),
    "cache": (lambda ds: ds.cache(), {}),
    "twice": (lambda ds: ds.concatenate(ds.map(dict)), {}),
    "views": (lambda ds: Dataset.zip(ds, ds.map(dict)).map(lambda a, b: a), {}),
    "lagged": (lambda ds, lag: Dataset.zip(ds, ds.skip(lag)).map(lambda a, b: merged(a, b)), {"lag": (1, 2)}),
    "mix": (
        lambda ds, weight, until: Dataset.mix([ds, ds.take(9)], [1, weight], seed=0, until=until),
        {"weight": (0.1, 0.2), "until": ("all", "first")},
    ),
}
ENDINGS = {
    "padded": (
        lambda ds, n, multiple: ds.padded_batch(n, {"roots": bl.Pad(-1, multiple=multiple)}),
        {"n": (3, 4), "multiple": (1, 4)},
    ),
    "failing": (lambda ds, n: ds.map(fragile).skip_errors(None).padded_batch(n, {"roots": -1}), {"n": (12, 16)}),
    "buckets": (
        lambda ds, budget, multiple, by: ds.bucket_batch(
            max_tokens=budget, by=by, pad={"roots": bl.Pad(-1, multiple=multiple)}, seed=0
        ),
        {"budget": (64, 96, {"roots": 80}), "multiple": (1, 4, 16), "by": (None, "key")},
    ),
    "packed": (
        lambda ds, length, overlong: (
            ds.map(lambda each: {"roots": each["roots"]}).pack(length, pad=-1, overlong=overlong).batch(2)
        ),
        {"length": (32, 40), "overlong": ("error", "split")},
    ),
}
SOURCES = "arrays", "arrays", "file", "large file", "generator", "shuffling generator"
STEPS = {"source": (None, {"kind": ("arrays", "file", "large file"), "size": (40, 330)})} | OPERATIONS | ENDINGS


def weighted(dataset, replace, power):
    return dataset.sample(15, weights=np.arange(1, len(dataset) + 1) ** power, replace=replace, seed=0)


def built(recipe):
    dataset = source(**recipe[0][1])
    for name, options in recipe[1:]:
        dataset = STEPS[name][0](dataset, **options)
    return dataset


def drawn(rng, sources=SOURCES, ending=False):
    """A recipe that can be built, and that has some samples."""
    recipe = [("source", {"kind": rng.choice(sources), "size": rng.choice([40, 330])})]
    for name in [*rng.choices(list(OPERATIONS), k=rng.randint(1, 4)), *rng.choices(list(ENDINGS), k=ending)]:
        longer = [*recipe, (name, {option: rng.choice(values) for option, values in STEPS[name][1].items()})]
        try:
            fits = name in ENDINGS or 20 <= len(list(built(longer))) < 1500
        except (ValueError, TypeError, IndexError):  # a trap, a stream where random access is needed, or uneven rows
            continue
        recipe = longer if fits else recipe
    return recipe


def changed(recipe, rng):
    """The same with one option changed."""
    options = [(place, option) for place, (_, given) in enumerate(recipe) for option in given]
    options = options[2:] if recipe[0][1]["kind"] == "generator" else options  # nothing tells its length
    place, option = rng.choice(options)
    name, given = recipe[place]
    value = rng.choice([value for value in STEPS[name][1][option] if value != given[option]])
    return [*recipe[:place], (name, given | {option: value}), *recipe[place + 1 :]]


def roots(elements):
    found = np.concatenate([[], *(np.ravel(each["roots"]) for each in elements)])
    return sorted(found[found >= 0].astype(int).tolist())
