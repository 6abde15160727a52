"""The memory that a loader shares with its worker processes."""

import mmap
import random

import numpy as np
import psutil

import batchloom as bl
from batchloom import Dataset
from batchloom.runtime.executors.shared_memory import Arena
from tests.checks import output_of

MB = 1 << 20


def shared_megabytes():
    """What this process has mapped of it, which is all that it has read and that was not given back."""
    return sum(each.rss for each in psutil.Process().memory_maps() if "memfd:batchloom" in each.path) / MB


def test_the_parts_of_an_arena_never_overlap_and_merge_again():
    draw, held = random.Random(0), {}
    arena = Arena(mmap.mmap(-1, 128 * MB), 0, 128 * MB)
    for step in range(1500):
        if (part := arena.allocate(draw.randrange(1, 1 << draw.randrange(4, 20)))) is not None:
            part[:] = step % 255 + 1
            held[step] = part
        for old in draw.sample(sorted(held), len(held) // 2 if step % 700 == 699 else draw.random() < 0.3):
            assert (held.pop(old) == old % 255 + 1).all()
    held.clear()
    del part
    assert arena.allocate(128 * MB) is not None


def test_results_of_ever_changing_sizes_take_flat_memory():
    sizes = [int(40_000 * 1.04**step) for step in range(140)]
    growing = Dataset.from_sequence(sizes).map(lambda size: np.ones(size, np.uint8))
    before = shared_megabytes()
    with bl.DataLoader(growing, num_workers=1, prefetch=2) as loader:
        most = max(shared_megabytes() for batch in loader if batch.all() and len(batch) in sizes[-3:])
    assert most - before < 8 * sizes[-1] / MB < sum(sizes) / MB / 3


def test_memory_goes_back_when_kept_batches_are_dropped_and_when_the_loader_closes():
    before = shared_megabytes()
    with bl.DataLoader(Dataset.range(120).map(lambda x: np.full(MB, x, np.uint8)), num_workers=1, prefetch=2) as loader:
        kept = [batch for batch in loader if batch.max() >= 0]
        assert shared_megabytes() - before > 100
        kept = kept[50]
        assert all(batch.max() == step for step, batch in enumerate(loader))
        assert shared_megabytes() - before < 20
    assert (kept == 50).all()
    assert shared_megabytes() - before < 1.5


def test_batches_that_are_parts_of_a_workers_array_outlive_the_worker():
    batches = Dataset.range(16).map(lambda x: np.full(50_001, x + 1)).batch(4).map(lambda batch: batch[1:])
    with bl.DataLoader(batches, num_workers=2) as loader:
        kept = list(loader)
    assert np.array_equal(kept, list(batches))


def test_a_batch_that_a_forked_process_was_handed_keeps_its_values():
    program = """
        import multiprocessing, numpy as np, batchloom as bl
        fork = multiprocessing.get_context("fork")
        def check(batch, go):
            go.wait()
            print(np.unique(batch), flush=True)
        with bl.DataLoader(bl.Dataset.range(60).map(lambda x: np.full(50_000, x)), num_workers=1) as loader:
            for step, batch in enumerate(loader):
                if step == 3:
                    helper = fork.Process(target=check, args=(batch, go := fork.Event()))
                    helper.start()
            list(loader)
        go.set()
        helper.join()
    """
    assert output_of(program) == "[3]"


def test_forks_that_have_ended_hold_no_memory():
    program = """
        import os, numpy as np, batchloom as bl
        places = set()
        plan = bl.Dataset.range(60).map(lambda x: np.full(50_000, x))
        with bl.DataLoader(plan, num_workers=1, prefetch=2) as loader:
            for batch in loader:
                places.add(batch.ctypes.data)
                os.waitpid(os.fork() or os._exit(0), 0)
        print(len(places) < 10)
    """
    assert output_of(program) == "True"
