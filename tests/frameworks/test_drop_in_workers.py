"""The drop-in's worker processes."""

import gc
import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
import time
from functools import partial
from itertools import islice

import numpy as np
import psutil
import pytest
import torch
from PIL import ImageFile
from torch.utils import data

import batchloom as bl
from batchloom.torch import DataLoader, pinning
from tests.checks import ROOT, eventually, message, python
from tests.frameworks import datasets as made
from tests.frameworks.datasets import Made, same

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
FORK = {"multiprocessing_context": "fork"}
SCALE = 1


def loader(dataset, batch_size=2, kind=DataLoader, **options):
    return kind(dataset, batch_size, num_workers=2, **options)


def assert_as_torch(dataset, *arguments, **options):
    def epochs(kind):
        made.seed_all(0)
        each = loader(dataset, *arguments, kind=kind, **options)
        return same([list(each), list(each)])

    assert epochs(DataLoader) == epochs(data.DataLoader)


def workers():
    return set(multiprocessing.active_children())


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = workers()
    yield
    if workers() - before:  # a caught error may hold its iterator in a cycle
        gc.collect()
    assert workers() <= before


class Introspective(data.Dataset):
    starts = reads = 0

    def __len__(self):
        return 40

    def __getitem__(self, index):
        info = data.get_worker_info()
        self.reads += 1
        assert info.dataset is self and info.num_workers == 2 and torch.get_num_threads() == 1
        return self.number, info.id, info.seed, self.starts, self.reads, self.rng.random(), torch.initial_seed()


def start(number):
    dataset = data.get_worker_info().dataset
    dataset.number, dataset.starts = number, dataset.starts + 1
    dataset.rng, dataset.lock = np.random.default_rng(data.get_worker_info().seed), threading.Lock()


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_look_like_those_of_torch(persistent):
    assert_as_torch(Introspective(), worker_init_fn=start, persistent_workers=persistent)
    assert data.get_worker_info() is None


def surroundings(index):
    seen = SCALE, Made.flag, ImageFile.LOAD_TRUNCATED_IMAGES, hash("token"), os.environ["BATCHLOOM_TEST_VALUE"]
    return *seen, torch.zeros(())


def test_forked_workers_see_what_the_caller_sees_in_each_epoch(monkeypatch):
    batches = loader(Made(2, surroundings), None, **FORK)
    for value in 2, 3:
        monkeypatch.setitem(globals(), "SCALE", value)
        monkeypatch.setattr(Made, "flag", value, raising=False)
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", value == 2)
        monkeypatch.setenv("BATCHLOOM_TEST_VALUE", str(value))
        torch.set_default_dtype(torch.float64 if value == 2 else torch.float32)
        assert same(list(batches)) == same([list(surroundings(0))] * 2)


def writes(tensor, mapped, shared, counter, index):
    tensor[index] = mapped[index] = shared[index] = index + 1
    with counter.get_lock():
        counter.value += 1
    return index


def test_what_workers_write_to_shared_things_reaches_the_caller(tmp_path):
    tensor, mapped = torch.zeros(6).share_memory_(), np.memmap(tmp_path / "map", np.int64, "w+", shape=6)
    with multiprocessing.get_context("fork").Manager() as manager:
        shared, counter = manager.dict(), multiprocessing.Value("i")
        list(loader(Made(6, partial(writes, tensor, mapped, shared, counter)), **FORK))
        assert tensor.tolist() == mapped.tolist() == sorted(shared.values()) == [1, 2, 3, 4, 5, 6]
        assert counter.value == 6


def test_a_held_generator_is_not_reseeded():
    validation = loader(made.Holding(8))
    first, second = ([batch[2].tolist() for batch in validation] for _ in range(2))
    assert first == second


def test_ranks_with_one_seed_and_one_part_draw_alike(monkeypatch):
    def rank(number):
        monkeypatch.setenv("RANK", str(number))
        monkeypatch.setenv("WORLD_SIZE", "2")
        torch.manual_seed(0)
        return same(list(loader(Made(8, made.noisy), sampler=data.DistributedSampler(range(8), 1, 0))))

    assert rank(0) == rank(1)


def waits_at_0(marker, index):
    eventually(lambda: index or marker.exists())
    return index


@pytest.mark.parametrize("resumed_workers", [0, 2])
def test_out_of_order_a_slow_batch_holds_none_back_and_a_state_has_the_rest(tmp_path, resumed_workers):
    dataset = Made(20, partial(waits_at_0, tmp_path / "go"))
    unordered = loader(dataset, None, in_order=False)
    seen = list(islice(batches := iter(unordered), 6))
    state = unordered.state_dict()
    (tmp_path / "go").touch()
    assert 0 not in seen and sorted(seen + list(batches)) == list(range(20))
    for steps in 1, 2, None:
        resumed = DataLoader(dataset, None, num_workers=resumed_workers)
        resumed.load_state_dict(state)
        seen += islice(resumed, steps)
        state = resumed.state_dict()
    assert sorted(seen) == list(range(20))


def counts(tensor, index):
    tensor[index] = 1
    return index


def test_a_loop_with_real_work_reads_ahead_as_far_as_torch_does_from_iter_on():
    read = torch.zeros(100).share_memory_()
    batches = iter(loader(Made(100, partial(counts, read)), 1))
    eventually(lambda: read.sum() == 4)
    for _ in islice(batches, 40):
        time.sleep(0.005)
    eventually(lambda: read.sum() >= 44)
    assert read.sum() == 44


class Fed(data.IterableDataset):
    def __init__(self, queue):
        self.queue = queue

    def __iter__(self):
        return iter(partial(self.queue.get, timeout=10), None)


def test_a_finished_batch_does_not_wait_for_one_that_depends_on_the_loop():
    queue, seen = multiprocessing.get_context("fork").Queue(), []
    queue.put(0)
    for number in DataLoader(Fed(queue), None, num_workers=1, **FORK):
        seen.append(number)
        queue.put(number + 1 if number < 40 else None)
    assert seen == list(range(41))


@pytest.mark.parametrize("count", [0, 1, 3])
def test_the_number_of_persistent_workers_may_change_between_epochs(count):
    def epochs(kind):
        made.seed_all(0)
        each = loader(range(20), kind=kind, shuffle=True, persistent_workers=True, **FORK)
        first = list(each)
        each.num_workers = count
        return same([first, list(each), list(each)])

    assert epochs(DataLoader) == epochs(data.DataLoader)


def test_batches_from_workers_are_never_overwritten():
    dataset = Made(64, made.SAMPLES["large"])
    batches = loader(dataset, 4, persistent_workers=True)
    kept = list(batches)
    for batch in batches:
        batch["tensor"].zero_(), batch["array"].zero_()
    del batches
    for ours, theirs in zip(kept, data.DataLoader(dataset, 4), strict=True):
        assert all(torch.equal(ours[key], theirs[key]) and ours[key].is_contiguous() for key in theirs)


def tail(samples):
    return data.default_collate(samples)[1:]


def whole_and_part(samples):
    return (batch := data.default_collate(samples)), batch[1]


@pytest.mark.parametrize("collate_fn", [tail, whole_and_part])
@pytest.mark.parametrize("size", [1 << 16, 50_001])
def test_batches_that_are_parts_of_a_collated_tensor_outlive_their_worker(collate_fn, size):
    assert_as_torch([torch.full((size,), index + 1.0) for index in range(8)], 4, collate_fn=collate_fn)


@pytest.mark.parametrize("side", [4, 200])
def test_workers_stack_into_contiguous_batches_as_those_of_torch_do(side):
    images = [torch.rand(1, 3, side, side).to(memory_format=torch.channels_last)] * 2
    ours, theirs = (next(iter(loader(images, kind=kind))) for kind in (DataLoader, data.DataLoader))
    assert ours.stride() == theirs.stride() and torch.equal(ours, theirs)


def unusual(samples):
    images = torch.rand(2, 3, 60, 60).to(memory_format=torch.channels_last)
    others = torch.ones(0, 2), torch.tensor(1j), torch.ones(2, requires_grad=True), np.broadcast_to(1, 3)
    return made.Point(torch.tensor(samples).to_sparse(), {"set": set(samples)}), images, others


def test_any_result_of_a_collate_fn_comes_back():
    assert_as_torch(range(3), collate_fn=unusual)
    _, images, others = next(iter(loader(range(3), collate_fn=unusual)))
    assert images.is_contiguous(memory_format=torch.channels_last) and others[-1].flags.writeable


def test_a_batch_that_cannot_be_pickled_is_an_error():
    with pytest.raises(TypeError, match="cannot be pickled"):
        list(loader(range(3), collate_fn=lambda samples: threading.Lock()))


@pytest.mark.parametrize(
    "dataset", [Made(8, made.fails_at_5), made.Counting(8, made.fails_at_5)], ids=["indexed", "stream"]
)
def test_an_error_keeps_its_type_names_its_sample_and_the_iterator_goes_on(dataset):
    batches = iter(DataLoader(dataset, 2, num_workers=1))
    next(batches), next(batches)
    with pytest.raises(KeyError) as caught:
        next(batches)
    assert "__, at sample 5" in message(caught) and "fails_at_5" in str(caught.value.__cause__)
    assert next(batches).tolist() == [6, 7]


def test_an_error_that_cannot_be_pickled_keeps_its_class_and_its_message():
    class Locked(Exception):
        def __init__(self, what, where):
            super().__init__(f"{what} at {where}")
            self.lock = threading.Lock()

    def fails(index):
        raise Locked("stuck", index)

    with pytest.raises(Locked, match="stuck at 0"):
        list(loader(Made(2, fails), **FORK))


@pytest.mark.parametrize("dataset", [range(4), made.Counting(4)], ids=["indexed", "stream"])
def test_an_error_in_worker_init_fn_is_raised(dataset):
    with pytest.raises(ZeroDivisionError):
        list(loader(dataset, worker_init_fn=lambda number: 1 / 0))


def test_workers_that_are_killed_from_outside_are_replaced_also_between_epochs():
    def run(kind, kill):
        made.seed_all(0)
        before, seen = workers(), []
        each = loader(Made(400, made.noisy), kind=kind, persistent_workers=True)
        for _ in range(2):
            for step, batch in enumerate(each):
                seen.append(same(batch))
                for worker in workers() - before if kill and step in (90, 199) else ():
                    worker.kill()
        return seen

    assert run(DataLoader, True) == run(data.DataLoader, False)


def test_a_sample_that_always_kills_its_worker_is_named_and_the_iterator_goes_on():
    batches = iter(loader(data.Subset(Made(12, partial(made.dies_at_5, None)), range(12))))
    next(batches), next(batches)
    with pytest.raises(RuntimeError, match="exit status 1.*Subset.__getitem__, at sample 5"):
        next(batches)
    assert torch.cat(list(batches)).tolist() == list(range(6, 12))


def test_a_stream_that_always_kills_its_worker_is_an_error():
    with pytest.raises(RuntimeError, match="exited unexpectedly.*Counting.__iter__"):
        list(loader(made.Counting(12, partial(made.dies_at_5, None))))


def test_a_timeout_names_the_sample_and_leaves_no_process():
    before = workers()
    batches = iter(DataLoader(Made(8, made.hangs_at_5), 2, num_workers=1, timeout=2))
    assert [next(batches).tolist(), next(batches).tolist()] == [[0, 1], [2, 3]]
    with pytest.raises(RuntimeError, match=r"DataLoader timed out after 2 seconds.*at sample 5"):
        next(batches)
    del batches
    assert workers() == before


def test_workers_end_with_their_epoch_or_their_iterator_or_if_persistent_their_loader():
    before, each = workers(), loader(range(100))
    list(batches := iter(each))
    assert workers() == before
    next(batches := iter(each))
    del batches
    assert workers() == before
    list(each := loader(range(100), persistent_workers=True))
    assert len(workers() - before) == 2 and iter(each) is iter(each)
    del each
    assert workers() == before


def test_a_fork_of_the_caller_starts_workers_of_its_own():
    each = loader(range(100), 1, persistent_workers=True, **FORK)
    next(batches := iter(each))
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(len(list(each))))
    child.start()
    child.join()
    assert child.exitcode == 100 and torch.cat(list(batches)).tolist() == list(range(1, 100))


def test_workers_outlive_ctrl_c_and_end_when_their_parent_is_killed():
    program = """
        import multiprocessing, os, signal, time
        from batchloom.torch import DataLoader
        batches = iter(DataLoader(range(100), num_workers=2))
        next(batches), next(batches)
        pids = [each.pid for each in multiprocessing.active_children()]
        try:
            os.killpg(0, signal.SIGINT)
            time.sleep(60)
        except KeyboardInterrupt:
            assert [int(next(batches)) for _ in range(20)] == list(range(2, 22))
        assert set(pids) == {each.pid for each in multiprocessing.active_children()}
        if not (helper := os.fork()):
            time.sleep(60)
            os._exit(0)
        print(helper, *pids, flush=True)
        time.sleep(60)
    """
    with python(program, start_new_session=True) as parent:
        helper, *children = (psutil.Process(int(pid)) for pid in parent.stdout.readline().split())
        try:
            parent.kill()
            parent.wait()
            eventually(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))
        finally:
            helper.kill()


def test_forking_is_safe_while_the_library_has_threads_and_workers_of_its_own(tmp_path):
    for part in range(8):
        (tmp_path / f"{part}.txt").write_text("".join(f"{part * 5000 + row}\n" for row in range(5000)))
    lines = bl.read(tmp_path / "*.txt").map(int)
    inner = Made(8, lambda index: sum(bl.DataLoader(lines.take(index + 1), num_workers=2, worker_type="thread")))
    with (
        bl.DataLoader(lines.map(abs), 10, num_workers=1) as processes,
        bl.DataLoader(lines.map(abs), 10, num_workers=2, worker_type="thread") as threads,
    ):
        live = [iter(processes), iter(threads)]
        for step in range(2):
            assert [next(each)[0] for each in live] == [10 * step] * 2
            assert list(loader(lines, None, sampler=range(0, 40_000, 999), **FORK)) == list(range(0, 40_000, 999))
            assert list(loader(inner, None, **FORK)) == [sum(range(index + 1)) for index in range(8)]
        assert [np.concatenate(list(each)).tolist() for each in live] == [list(range(20, 40_000))] * 2


SCRIPT = """
    import dataclasses, multiprocessing, torch
    from PIL import ImageFile
    from batchloom.torch import DataLoader

    @dataclasses.dataclass
    class Batch:
        samples: list

    class Flags(torch.utils.data.Dataset):
        def __init__(self, method):
            self.written, self.count = torch.zeros(2).share_memory_(), multiprocessing.get_context(method).Value("i")

        def __len__(self):
            return 2

        def __getitem__(self, index):
            self.written[index] = self.count.value = index + 1
            return ImageFile.LOAD_TRUNCATED_IMAGES, torch.rand(()).item()

    ImageFile.LOAD_TRUNCATED_IMAGES = True

    def batches(method, collate_fn):
        torch.manual_seed(0)
        dataset = Flags(method)
        (batch,) = DataLoader(dataset, 2, num_workers=1, multiprocessing_context=method, collate_fn=collate_fn)
        assert type(batch) is Batch and dataset.written.tolist() == [1, 2] and dataset.count.value == 2
        return list(zip(*batch.samples))
"""


@pytest.mark.parametrize(
    "ending",
    [
        "if __name__ == '__main__':\n    assert batches('spawn', Batch) == batches('fork', Batch)",
        "assert batches('spawn', lambda samples: Batch(samples))[1] == batches('fork', Batch)[1]",
    ],
    ids=["as torch imports the script", "with no guard and a lambda"],
)
def test_workers_that_are_new_interpreters(ending, tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT) + ending)
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True, cwd=ROOT)


class Pinnable:
    def __init__(self, samples):
        self.samples = samples

    def pin_memory(self):
        return self.samples, torch.get_num_threads(), threading.current_thread() is threading.main_thread()


def test_batches_from_workers_are_pinned_by_another_thread_on_one_core(monkeypatch):
    monkeypatch.setattr(pinning, "pins", lambda loader: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    threads = torch.get_num_threads()
    assert list(loader(range(4), collate_fn=Pinnable)) == [([0, 1], 1, False), ([2, 3], 1, False)]
    assert torch.get_num_threads() == threads
