"""The three samplers over several passes, in batchloom and in MXNet's Gluon."""

ENVIRONMENT = "mxnet"
PASSES = 4


def draw(rng):
    return {
        "size": rng.randint(0, 30),
        "random": rng.random() < 0.4,
        "batch": [rng.randint(1, 12), rng.choice(["keep", "discard", "rollover"])] if rng.random() < 0.8 else None,
    }


def _run(library, case):
    sampler = (library.RandomSampler if case["random"] else library.SequentialSampler)(case["size"])
    if case["batch"]:
        sampler = library.BatchSampler(sampler, *case["batch"])
    passes = [(len(sampler), list(sampler)) for _ in range(PASSES)]
    lengths = [length for length, _ in passes]
    if not case["batch"]:
        return lengths, [(sorted if case["random"] else list)(map(int, indices)) for _, indices in passes]
    if not case["random"]:
        return passes
    # The orders differ, so compare what does not depend on them.
    sizes = [[len(batch) for batch in batches] for _, batches in passes]
    first = [index for batch in passes[0][1] for index in batch]
    return lengths, sizes, len(set(first) & set(range(case["size"])))


def ours(case):
    import batchloom

    return _run(batchloom, case)


def reference(case):
    from mxnet.gluon import data

    return _run(data, case)
