"""What an operation costs, as the share of the plain `arrays` rate that is left."""

import statistics

from benchmarks.harness.definitions import BATCHLOOM, Measurement, figure
from benchmarks.harness.stopwatch import epoch_seconds
from benchmarks.workloads.arrays import narrow_arrays


def share_of_rate(loader, plain):
    def rate(batches):
        return sum(len(batch[0]) for batch in batches) / epoch_seconds(batches, 0.1)

    return 100 * statistics.median(rate(loader) / rate(plain) for _ in range(3))


def algebra(size):
    import batchloom as bl

    arrays = narrow_arrays(size)
    whole = bl.ArrayDataset(*arrays)
    head, tail = (
        bl.ArrayDataset(*(array[part] for array in arrays)) for part in (slice(size // 2), slice(size // 2, None))
    )
    plans = {
        "skip and take": whole.skip(size // 20).take(size * 9 // 10).shuffle(),
        "shard": whole.shard(2, 1).shuffle(),
        "split": whole.split([0.9, 0.1])[0].shuffle(),
        "mix": bl.Dataset.mix([head.shuffle(), tail.shuffle()], [0.7, 0.3]),
        "zip": bl.Dataset.zip(*map(bl.ArrayDataset, arrays)).shuffle(),
        "concatenate": head.concatenate(tail).shuffle(),
    }
    plain = bl.DataLoader(whole.shuffle().batch(256))
    for name, plan in plans.items():
        share = share_of_rate(bl.DataLoader(plan.batch(256)), plain)
        yield figure(f"{name}: share of the `arrays` rate", share, "%", at_least=100 / 3)


def needless_workers(size):
    import batchloom as bl

    plan = bl.ArrayDataset(*narrow_arrays(size)).shuffle().batch(256)
    with bl.DataLoader(plan, num_workers=2) as loader:
        cost = 100 - share_of_rate(loader, bl.DataLoader(plan))
    yield figure("rate lost to 2 workers on a plan with no user code", cost, "%", at_most=20)


CASES = [
    Measurement("algebra", 200_000, [BATCHLOOM.side(algebra)]),
    Measurement("needless-workers", 200_000, [BATCHLOOM.side(needless_workers)]),
]
