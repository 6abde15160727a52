"""Ranks stay in step, and together see each sample once."""

import json
import os
import socket
import subprocess
import sys
from itertools import islice, product

import numpy as np
import psutil
import pytest
import torch

import batchloom as bl
from batchloom import Dataset
from tests.checks import ROOT, eventually, plain, run_ranks


def test_a_state_resumes_on_another_world_and_batch_size():
    samples = Dataset.range(24).shuffle(seed=0)
    head, state = run_ranks(samples.batch(3), 2, steps=1)
    tail, _ = run_ranks(samples.batch(2), 3, state)
    assert np.concatenate(head + tail).tolist() == list(samples)
    assert set(map(len, tail)) == {2}


@pytest.mark.parametrize("streamed", [False, True])
def test_every_tail(streamed):
    for count, world, size in product(range(14), (2, 3, 4), (1, 2, 3)):
        samples = Dataset.from_generator(lambda count=count: range(count)) if streamed else Dataset.range(count)
        padded, _ = run_ranks(samples.batch(size, last_batch="pad"), world)
        assert [row for rows, valid in padded for row in rows[valid]] == list(range(count))
        whole, _ = run_ranks(samples.batch(size, last_batch="discard"), world)
        assert [row for rows in whole for row in rows] == list(range(count - count % (world * size)))
        steps = -(-count // (world * size))
        if count < steps * world:
            with pytest.raises(ValueError, match="last_batch='pad'"):
                run_ranks(samples.batch(size), world)
            continue
        if count - max(0, steps - 2) * world * size < min(steps, 2) * world:
            continue
        kept, _ = run_ranks(samples.batch(size), world)
        assert [row for rows in kept for row in rows] == list(range(count))
        assert len(kept) == len(padded) == steps * world
        assert all(0 < len(rows) <= size for rows in kept)
        if not streamed:
            assert len(bl.DataLoader(samples, size, shard=(1, world))) == steps


def test_a_rank_runs_user_code_only_for_its_own_batches():
    read = []
    dataset = Dataset.range(6400).filter(lambda x: x >= 0, batched=True).map(lambda x: read.append(x) or x).batch(10)
    assert np.concatenate(list(bl.DataLoader(dataset, shard=(5, 64)))).tolist() == read
    assert len(read) == 100


def test_a_skipped_sample_moves_nothing_between_ranks():
    dataset = Dataset.range(8).map(lambda x: x // (x not in (2, 3, 5))).skip_errors()
    batches, _ = run_ranks(dataset.batch(2, last_batch="pad"), 2)
    assert [rows[valid].tolist() for rows, valid in batches] == [[0, 1], [], [4], [6, 7]]


def test_one_look_keeps_a_rank_in_step_and_a_run_of_looks_moves_on():
    looker, other = (bl.DataLoader(range(400), 4, True, seed=0, shard=(0, 2)) for _ in range(2))
    for _ in range(2):
        next(iter(looker))
        assert plain(looker) == plain(other)
    assert len({tuple(next(iter(looker))) for _ in range(5)}) == 4
    list(islice(other, 2))
    assert other.epoch == 2
    next(iter(other))
    assert other.epoch == 3


def test_the_launchers_variables(monkeypatch):
    automatic, forgotten = bl.DataLoader(range(4), shard="auto"), bl.DataLoader(range(4))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert list(automatic) == [1, 3]
    assert list(bl.DataLoader(range(4), shard=False)) == [0, 1, 2, 3]
    for mistake in (lambda: list(forgotten), lambda: bl.DataLoader(range(4))):
        with pytest.raises(ValueError, match=r"shard='auto'.*shard=False"):
            mistake()


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"dataset": range(4), "shard": (2, 2)}, "rank 2 is outside a world of size 2"),
        ({"dataset": range(4), "shard": True}, "shard must be"),
        ({"dataset": range(4), "shard": (0, 2), "shuffle": True}, "same seed on every rank"),
        ({"dataset": bl.ArrayDataset([[1]]).bucket_batch(2), "shard": (0, 2)}, "bucket_batch.. with no seed"),
        ({"dataset": Dataset.range(4).shard(2, 0), "shard": (0, 2)}, "already sharded"),
        (
            {"dataset": range(4), "shard": (0, 2), "sampler": torch.utils.data.DistributedSampler(range(4), 2, 0)},
            "already sharded",
        ),
    ],
)
def test_traps_are_refused_at_construction(options, text):
    with pytest.raises(ValueError, match=text):
        bl.DataLoader(**options)


def torchrun(ranks, *arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    command += ["--local-addr=127.0.0.1", f"--master-port={port}", ROOT / "tests/running/training_job.py"]
    return subprocess.Popen([*command, *map(str, arguments)], env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_a_torchrun_job_killed_on_two_ranks_finishes_on_three(tmp_path):
    checkpoint = tmp_path / "checkpoint.json"
    with torchrun(2, checkpoint, 9) as job:
        eventually(lambda: (tmp_path / "stuck").exists() or job.poll() is not None, 200)
        for process in [*psutil.Process(job.pid).children(), job]:
            process.kill()
    assert 0 < len(json.loads(checkpoint.read_text())["trained"]) < 400
    with torchrun(3, checkpoint, -1) as job:
        assert job.wait() == 0
    assert sorted(json.loads(checkpoint.read_text())["trained"]) == [n for n in range(500) if n % 5]
