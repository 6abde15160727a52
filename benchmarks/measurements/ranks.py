"""How much of the data one rank of 64 reads."""

from benchmarks.harness.definitions import BATCHLOOM, Measurement, figure
from benchmarks.harness.stopwatch import drain, epoch_seconds
from benchmarks.workloads import ragged

WORLD = 64


class CountedReads:
    def __init__(self, field):
        self.field, self.reads = field, 0

    def __len__(self):
        return len(self.field)

    def __getitem__(self, index):
        self.reads += 1
        return {"ids": self.field[index]}


def ranks(size):
    import batchloom as bl

    def plans(source):
        shuffled = source.shuffle(seed=0)
        yield "indexed", shuffled.padded_batch(16), 1.25 * 100 / WORLD
        yield "filtered", shuffled.filter(lambda sample: len(sample["ids"]) > 16).padded_batch(16), None
        yield "packed", shuffled.pack(1024).batch(2), None

    field = ragged.sequences(size)
    counted = CountedReads(field)
    for name, plan, bound in plans(bl.Dataset.from_sequence(counted)):
        counted.reads = 0
        drain(bl.DataLoader(plan, shard=(5, WORLD)))
        share = 100 * counted.reads / size
        yield figure(f"{name}, a user's dataset: samples read by one rank of 64", share, "%", at_most=bound)
    for name, plan, _ in plans(bl.Dataset.from_tensor_slices({"ids": field})):
        alone, sharded = bl.DataLoader(plan), bl.DataLoader(plan, shard=(5, WORLD))
        drain(alone)
        share = 100 * epoch_seconds(sharded) / epoch_seconds(alone)
        yield figure(f"{name}, arrays: time of one rank of 64, against the whole", share, "%")


CASES = [Measurement("ranks", 100_000, [BATCHLOOM.side(ranks)])]
