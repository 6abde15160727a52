"""Random plans, each with a plain-list model of the ids that it gives in any epoch.

The model of a random operation checks what is promised of its result, and then adopts that result.
"""

import json
import random
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, count, islice
from pathlib import Path

import numpy as np

import batchloom as bl
from batchloom.plan.positions import pass_epoch


def sample(number, noise=0):
    return {"id": int(number), "noise": int(noise), "tokens": np.full(number % 5 + 1, number + 1)}


@dataclass(frozen=True)
class Case:
    dataset: bl.Dataset
    model: Callable
    story: str
    indexed: bool = True
    reorders: bool = False
    noisy: bool = False

    def then(self, story, dataset, model, **flags):
        return replace(self, dataset=dataset, model=cache(model), story=f"{self.story}.{story}", **flags)


def epoch_of(dataset, epoch):
    loader = bl.DataLoader(dataset)
    loader.set_epoch(epoch)
    return list(loader)


def ids(dataset, epoch):
    return [int(each["id"]) for each in epoch_of(dataset, epoch)]


def adopted(dataset, check):
    def model(epoch):
        found = ids(dataset, epoch)
        assert check(found, epoch)
        return found

    return model


class Squares(bl.Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return sample(index)


FOLDER = tempfile.TemporaryDirectory()


@cache
def written(size, first=0):
    """A file of that many records, which from 300 on is past the least budget."""
    path = Path(FOLDER.name, f"{first}-{size}.jsonl")
    path.write_text("".join(json.dumps({"id": first + number, "text": "x" * 200}) + "\n" for number in range(size)))
    return path


def source(rng, sizes=(0, 1, 2, 7, 12, 30, 61, 300, 1100)):
    size = rng.choice(sizes)
    samples = [sample(number) for number in range(size)]
    columns = {"id": np.arange(size), "noise": [0] * size, "tokens": [each["tokens"] for each in samples]}
    if size and rng.random() < 0.2:
        budget = rng.choice([1 << 16, 1 << 30])
        dataset = bl.read(written(size), budget=budget).map(lambda row: sample(row["id"]))
        return Case(dataset, lambda epoch: list(range(size)), f"file({size}, {budget=})")
    name, dataset = rng.choice(
        [
            ("slices", bl.Dataset.from_tensor_slices(columns)),
            ("list", bl.Dataset.from_sequence(samples)),
            ("subclass", Squares(size)),
            ("range", bl.Dataset.range(size).map(sample)),
            ("generator", bl.Dataset.from_generator(lambda: iter(samples))),
        ]
    )
    return Case(dataset, lambda epoch: list(range(size)), f"{name}({size})", indexed=name != "generator")


def renumbered(case, story, change):
    dataset = case.dataset.map(lambda each: sample(change(each["id"]), each["noise"]))
    return case.then(story, dataset, lambda epoch: list(map(change, case.model(epoch))))


def map_(case, rng):
    return renumbered(case, "map", lambda number: number + 3)


def map_field(case, rng):
    batched = rng.random() < 0.5
    dataset = case.dataset.map(lambda number: number + 5, field="id", batched=batched)
    return case.then(f"map(field, {batched=})", dataset, lambda epoch: [each + 5 for each in case.model(epoch)])


def random_map(case, rng):
    dataset = case.dataset.random_map(lambda noise, rng: int(rng.integers(1 << 40)), field="noise", seed=3)
    return case.then("random_map", dataset, case.model, noisy=True)


def cast(case, rng):
    return case.then("cast", case.dataset.cast({"noise": np.int64}), case.model)


def shuffle(case, rng):
    size, reshuffle = rng.choice([1, 3, 50, 400]), rng.random() < 0.7
    dataset = case.dataset.shuffle(size, seed=rng.randrange(9), reshuffle=reshuffle)
    model = adopted(dataset, lambda found, epoch: sorted(found) == sorted(case.model(epoch)))
    return case.then(f"shuffle({size}, {reshuffle=})", dataset, model, reorders=case.reorders or reshuffle)


def repeat(case, rng):
    times = rng.choice([0, 1, 2, 2, 3])

    def model(epoch):
        return [each for which in range(times) for each in case.model(pass_epoch(epoch, which, times))]

    return case.then(f"repeat({times})", case.dataset.repeat(times), model)


def cycle(case, epoch):
    for which in count():
        if not (rows := case.model(pass_epoch(epoch, which, None))):
            return
        yield from rows


def endless(case, rng):
    n = rng.randrange(40)
    dataset = case.dataset.repeat().take(n)
    return case.then(f"repeat().take({n})", dataset, lambda epoch: list(islice(cycle(case, epoch), n)))


def take(case, rng):
    n = rng.choice([0, 1, 5, 20, 700])
    return case.then(f"take({n})", case.dataset.take(n), lambda epoch: case.model(epoch)[:n])


def skip(case, rng):
    if not case.reorders:
        n = rng.choice([0, 1, 5, 20])
        return case.then(f"skip({n})", case.dataset.skip(n), lambda epoch: case.model(epoch)[n:])


def shard(case, rng):
    index = rng.randrange(parts := rng.randint(1, 3))
    dataset = case.dataset.shard(parts, index).map(dict)
    return case.then(f"shard({parts}, {index})", dataset, lambda epoch: case.model(epoch)[index::parts])


def select(case, rng):
    if case.indexed and not case.reorders and (size := len(case.model(0))):
        chosen = [rng.randrange(-size, size) for _ in range(rng.randrange(30))]
        return case.then("select", case.dataset.select(chosen), lambda epoch: [case.model(epoch)[i] for i in chosen])


def draw(case, rng):
    if case.indexed and (size := len(case.model(0))):
        replacing, n = rng.random() < 0.5, rng.randint(0, size)
        weights = rng.choice([None, [1 + rng.random() for _ in range(size)]])
        dataset = case.dataset.sample(n, weights=weights, replace=replacing, seed=2)

        def check(found, epoch):
            kind = set if replacing else Counter
            return len(found) == n and kind(found) <= kind(case.model(epoch))

        return case.then(f"sample({n}, {replacing})", dataset, adopted(dataset, check), reorders=True)


def split(case, rng):
    if not case.reorders:
        kept, other = case.dataset.split([0.7, 0.3], seed=rng.randrange(9), allow_leaks=True)
        model = adopted(kept, lambda found, epoch: sorted(found + ids(other, epoch)) == sorted(case.model(epoch)))
        return case.then("split", kept, model)


def kfold(case, rng):
    if not case.reorders and len(case.model(0)) >= 3:
        train, valid = rng.choice(case.dataset.kfold(3, seed=rng.randrange(9), allow_leaks=True))
        model = adopted(train, lambda found, epoch: sorted(found + ids(valid, epoch)) == sorted(case.model(epoch)))
        return case.then("kfold", train, model)


def sort(case, rng):
    if case.indexed and not case.reorders and not case.noisy:
        reverse, (by, key) = rng.random() < 0.5, rng.choice([("id", int), (lambda row: row["id"] % 7, (7).__rmod__)])
        dataset = case.dataset.sort(by, reverse)
        return case.then(
            f"sort({reverse=})", dataset, lambda epoch: sorted(case.model(epoch), key=key, reverse=reverse)
        )


def repeat_each(case, rng):
    n = rng.randint(1, 3)
    dataset = case.dataset.repeat_each(n)
    return case.then(f"repeat_each({n})", dataset, lambda epoch: [each for each in case.model(epoch) for _ in range(n)])


def table(case, rng):
    def row(each):
        number = each["id"]
        return {"name": "abc"[number % 3], "third": number // 3 or None, "noise": each["noise"]}

    dataset = case.dataset.map(row).encode("name", list("abc")).fill({"third": 0}).stack(["third", "name"], "x", int)
    return case.then("encode.fill.stack", dataset.map(lambda row: sample(row["x"] @ [3, 1], row["noise"])), case.model)


def failing(case, rng):
    dataset = case.dataset.map(lambda each: each if each["id"] % 4 else 1 // 0).skip_errors(None)
    dataset = dataset.bucket_batch(1, seed=0).unbatch()
    model = adopted(dataset, lambda found, epoch: sorted(found) == sorted(n for n in case.model(epoch) if n % 4))
    return case.then("failing", dataset, model, indexed=False, reorders=True)


def filter_(case, rng):
    batched, divisor = rng.random() < 0.5, rng.choice([2, 3, 10])
    dataset = case.dataset.filter(lambda each: each["id"] % divisor != 0, batched=batched)

    def model(epoch):
        return [each for each in case.model(epoch) if each % divisor]

    return case.then(f"filter({divisor}, {batched=})", dataset, model, indexed=False)


def copies(number, noise=0):
    return [sample(number + copy, noise) for copy in range(number % 3)]


def flat_map(case, rng):
    def model(epoch):
        return [copy["id"] for each in case.model(epoch) for copy in copies(each)]

    dataset = case.dataset.flat_map(lambda each: copies(each["id"], each["noise"]))
    return case.then("flat_map", dataset, model, indexed=False)


def interleave(case, rng):
    width = rng.randint(1, 4)

    def model(epoch):
        inputs, slots, found = list(case.model(epoch)), [None] * width, []
        while inputs or any(slot is not None for slot in slots):
            for turn in range(width):
                if slots[turn] is None and inputs:
                    slots[turn] = copies(inputs.pop(0))
                if slots[turn]:
                    found.append(slots[turn].pop(0)["id"])
                else:
                    slots[turn] = None
        return found

    dataset = case.dataset.interleave(lambda each: copies(each["id"], each["noise"]), width)
    return case.then(f"interleave({width})", dataset, model, indexed=False)


def window(case, rng):
    size, shift = rng.randint(1, 4), rng.randint(1, 5)
    dataset = case.dataset.map(lambda each: each["id"]).window(size, shift).map(lambda run: sample(run.sum()))

    def model(epoch):
        rows = case.model(epoch)
        return [sum(rows[start : start + size]) for start in range(0, len(rows) - size + 1, shift)]

    return case.then(f"window({size}, {shift})", dataset, model)


def cache_(case, rng):
    if not case.reorders and not case.noisy:
        return case.then("cache", case.dataset.cache(), lambda epoch: case.model(0), indexed=True)


def rebatch(case, rng):
    n, last = rng.randint(1, 9), rng.choice(["keep", "discard"])
    dataset = case.dataset.padded_batch(n, last_batch=last).unbatch().map(lambda row: sample(row["id"], row["noise"]))

    def model(epoch):
        rows = case.model(epoch)
        return rows if last == "keep" else rows[: len(rows) // n * n]

    return case.then(f"padded_batch({n}, {last}).unbatch", dataset, model, indexed=False)


def enumerate_(case, rng):
    dataset = case.dataset.enumerate().map(lambda place, each: sample(place + each["id"], each["noise"]))
    return case.then("enumerate", dataset, lambda epoch: list(map(sum, enumerate(case.model(epoch)))))


def both(case, other):
    return {
        "indexed": case.indexed and other.indexed,
        "reorders": case.reorders or other.reorders,
        "noisy": case.noisy or other.noisy,
    }


def concatenate(case, rng):
    other = samples(rng, 1)

    def model(epoch):
        return case.model(epoch) + other.model(epoch)

    return case.then(f"concatenate({other.story})", case.dataset.concatenate(other.dataset), model, **both(case, other))


def zip_(case, rng):
    other = samples(rng, 1)
    dataset = bl.Dataset.zip(case.dataset, other.dataset).map(lambda a, b: sample(a["id"] + b["id"], a["noise"]))

    def model(epoch):
        return list(map(sum, zip(case.model(epoch), other.model(epoch), strict=False)))

    return case.then(f"zip({other.story})", dataset, model, **both(case, other))


def mix(case, rng):
    if (case.reorders and not case.indexed) or not case.model(0):
        return None  # it may be empty in some epoch
    sources = [
        renumbered(case, "even", lambda n: 2 * n),
        renumbered(source(rng, (1, 9, 40)), "odd", lambda n: 2 * n + 1),
    ]
    until, weight = rng.choice(["all", "first"]), rng.choice([0.3, 1, 2])
    dataset = bl.Dataset.mix([each.dataset for each in sources], [1, weight], seed=4, until=until)

    def check(found, epoch):
        ends = []
        for parity, each in enumerate(sources):
            own = [number for number in found if number % 2 == parity]
            assert own == list(islice(cycle(each, epoch), len(own)))
            ends.append(len(own) - len(each.model(pass_epoch(epoch, 0, None))))
        assert abs(sum(number % 2 for number in found) - len(found) * weight / (1 + weight)) <= 1.001
        return min(ends) >= 0 if until == "all" else max(ends) == 0

    story = f"mix({sources[1].story}, {weight}, {until})"
    return case.then(story, dataset, adopted(dataset, check), **both(*sources))


OPERATIONS = [
    *(map_, map_field, random_map, cast, shuffle, shuffle, repeat, endless, take, skip, select, draw, split),
    *(filter_, filter_, flat_map, interleave, window, cache_, rebatch, enumerate_, concatenate, zip_, mix),
    *(kfold, sort, repeat_each, table, failing),
]


TRAPS = "would leak", "were not neighbours", "the same draws", "zip() "
"""Of the errors that the model does not foresee."""


def samples(rng, depth, operations=OPERATIONS):
    case = source(rng)
    for _ in range(depth):
        try:
            case = (rng.choice(operations)(case, rng) if len(case.model(0)) < 1500 else None) or case
        except ValueError as error:
            if not any(trap in str(error) for trap in TRAPS):
                raise
    return case


@dataclass(frozen=True)
class Batches:
    """`rows(batch)` gives the (id, noise) of each valid row; `ordered` says whether they keep the model's order."""

    case: Case
    dataset: bl.Dataset
    story: str
    rows: Callable
    ordered: bool = True

    def all_rows(self, batches):
        return list(chain.from_iterable(map(self.rows, batches)))


def padded_rows(batch):
    valid = batch.get("valid", slice(None))
    return list(zip(batch["id"][valid].tolist(), batch["noise"][valid].tolist(), strict=True))


def packed_rows(batch):
    starts = ((batch["positions"] == 0) & (batch["segment_ids"] > 0))[valid := batch.get("valid", slice(None))]
    return list(zip(batch["id"][valid][starts].tolist(), batch["noise"][valid][starts].tolist(), strict=True))


def padding(rng):
    options = [{"multiple": 4}, {"to": 5}, {"to": 3, "truncate": True}, {"side": "left", "mask": "real"}, {"axis": -1}]
    return rng.choice([0, {"tokens": bl.Pad(**rng.choice(options))}])


def batches(seed, operations=OPERATIONS):
    rng = random.Random(seed)
    case = samples(rng, rng.randint(0, 5), operations)
    n, last, kind = rng.choice([1, 2, 4, 7]), rng.choice(["keep", "pad"]), rng.randrange(6)
    story, dataset = f"{case.story} in {n}s, {last}, of kind {kind}", case.dataset
    if kind < 2:
        return Batches(case, dataset.padded_batch(n, padding(rng), last_batch=last), story, padded_rows)
    if kind == 2:
        collator = bl.Collator()
        dataset = dataset.batch(n, last_batch=last, collate_fn=lambda rows: collator(rows))
        return Batches(case, dataset, story, padded_rows)
    if kind == 3:
        dataset = dataset.map(lambda each: {key: np.full(each["id"] % 5 + 1, each[key]) for key in ("id", "noise")})
        return Batches(case, dataset.pack(6).batch(n, last_batch=last), story, packed_rows, ordered=False)
    sizes = rng.choice([{"batch_size": n}, {"max_tokens": 8 * n}, {"max_tokens": {"tokens": 8.5 * n}}])
    dataset = dataset.bucket_batch(
        **sizes, pad=padding(rng), boundaries=[2, 5] if kind == 4 else None, last_batch=last, seed=5
    )
    return Batches(case, dataset, f"{story}, {sizes}", padded_rows, ordered=False)
