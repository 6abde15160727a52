"""Real worker processes: what reaches them, and what happens when things go wrong."""

import contextlib
import gc
import os
import random
import signal
import threading
import time

import h5py
import numpy as np
import psutil
import pytest

import batchloom as bl
from batchloom import Dataset
from tests.checks import eventually, exact, message, output_of, plain, python


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def workers_now():
    """The processes that the template has forked."""
    return {worker for child in psutil.Process().children() for worker in child.children() if alive(worker.pid)}


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_a_generator_is_read_once_by_one_reader(workers):
    dataset = Dataset.from_generator(lambda: range(46)).map(lambda x: x).batch(8, last_batch="discard")
    with bl.DataLoader(dataset, num_workers=workers) as loader:
        assert plain(loader) == np.arange(40).reshape(5, 8).tolist()


def test_user_code_runs_on_workers_wherever_it_stands():
    parent = os.getpid()

    def away(value):
        assert os.getpid() != parent
        return value

    dataset = (
        Dataset.range(40)
        .map(away)
        .cache()
        .filter(lambda x: away(x) > 0)
        .flat_map(lambda x: [away([x] * (x % 3 + 1))])
        .map(away, batched=True)
        .bucket_batch(4, by=lambda row: away(len(row)))
        .map(away)
        .batch(2, collate_fn=away)
    )
    with bl.DataLoader(dataset, num_workers=2) as loader:
        assert sum(len(batch) for pair in loader for batch in pair) == 39


def test_workers_live_across_epochs_see_changes_and_end_with_the_loader():
    class Scaled:
        scale = 1

        def __len__(self):
            return 200

        def __getitem__(self, index):
            return self.scale, os.getpid()

    data = Scaled()
    with bl.DataLoader(data, num_workers=2) as loader:
        first = set(loader)
        data.scale = 2
        assert set(loader) == {(2, pid) for _, pid in first}
    assert len(first) == 2
    assert not any(alive(pid) for _, pid in first)


def test_a_plan_with_no_user_code_starts_no_workers():
    before = psutil.Process().children(recursive=True)
    with bl.DataLoader(np.arange(100), 10, shuffle=True, num_workers=2) as loader:
        assert len(list(loader)) == 10
        assert set(psutil.Process().children(recursive=True)) <= set(before)


def test_a_script_needs_no_main_guard_and_may_use_closures():
    program = """
        import batchloom as bl
        print("once")
        class Point:
            def __init__(self, x): self.x = x
        offset = 5
        points = list(bl.DataLoader(bl.Dataset.range(3).map(lambda x: Point(x + offset)), num_workers=2))
        print([point.x for point in points if type(point) is Point])
    """
    assert output_of(program) == "once\n[5, 6, 7]"


def test_a_loader_works_inside_a_pool_task():
    program = """
        import multiprocessing, batchloom as bl
        def run(_):
            return list(bl.DataLoader(bl.Dataset.range(20).map(lambda x: -x), shuffle=True, seed=0, num_workers=2))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(run, [0]) == [run(0)])
    """
    assert output_of(program) == "True"


def test_a_lock_held_by_another_thread_does_not_stop_workers():
    program = """
        import logging, threading, batchloom as bl
        held = threading.Event()
        def hold():
            logging._lock.acquire()
            held.set()
        import batchloom.runtime.executors.processes
        threading.Thread(target=hold).start()
        held.wait()
        names = bl.Dataset.range(2).map(lambda x: logging.getLogger("a").name)
        print(list(bl.DataLoader(names, num_workers=1)), flush=True)
        import os; os._exit(0)
    """
    assert output_of(program) == "['a', 'a']"


def test_older_transforms_never_repeat_and_do_not_depend_on_the_worker_count():
    class Noisy:
        def __init__(self):
            self.own = np.random.default_rng(0), random.Random(0), np.random.RandomState(0)

        def __call__(self, x):
            return [source.random() for source in (random, np.random, *self.own)]

    def draws(workers):
        with bl.DataLoader(Dataset.range(30).map(Noisy()), 4, seed=0, num_workers=workers) as loader:
            return np.concatenate([*loader, *loader])

    found = draws(2)
    assert len(np.unique(found)) == found.size
    assert np.array_equal(found, draws(3))


def test_from_factory_opens_an_hdf5_file_once_in_each_worker(tmp_path):
    path, log = tmp_path / "data.h5", tmp_path / "opens"
    with h5py.File(path, "w") as file:
        file["x"] = np.arange(200).reshape(100, 2)

    def open_file():
        with log.open("a") as opens:
            print(os.getpid(), file=opens)
        return h5py.File(path)["x"]

    with bl.DataLoader(Dataset.from_factory(open_file), 10, num_workers=2) as loader:
        for _ in range(2):
            assert np.array_equal(np.concatenate(list(loader)).ravel(), np.arange(200))
    assert len(opens := log.read_text().split()) == len(set(opens)) == 3


def test_big_arrays_of_a_users_object_are_shared_and_a_write_stays_in_its_worker():
    class Holder:
        def __init__(self):
            self.array = np.ones((64, 1 << 17))

        def __len__(self):
            return 64

        def __getitem__(self, index):
            self.array[index, 0] = self.array.sum()
            maps = [each for each in psutil.Process().memory_maps() if "memfd:batchloom" in each.path]
            return sum(each.rss for each in maps) >= self.array.nbytes

    holder = Holder()
    with bl.DataLoader(Dataset.from_sequence(holder).take(4), num_workers=2) as loader:
        assert all(loader)
    assert holder.array.max() == 1


def test_prefetch_is_bounded():
    calls = []
    dataset = Dataset.range(10**6).map(lambda x: calls.append(x) or x)
    with bl.DataLoader(dataset, 10, num_workers=2, worker_type="thread", prefetch=4) as loader:
        for step, _ in zip(range(1, 200), loader, strict=False):
            assert len(calls) <= (step + 4) * 10


def big(index):
    return np.full(1 << 18, index, np.float32)


def test_the_work_of_a_killed_worker_is_redone():
    dataset = Dataset.range(400).shuffle(seed=0).random_map(lambda x, rng: rng.random(20_000), seed=0).batch(4)
    before, received = workers_now(), []
    with bl.DataLoader(dataset, num_workers=2) as loader:
        for step, batch in enumerate(loader):
            received.append(batch)
            if step in (3, 40, 41):
                with contextlib.suppress(psutil.NoSuchProcess):  # the last victim, again
                    next(iter(workers_now() - before)).kill()
    assert exact(received) == exact(list(dataset))


@pytest.mark.parametrize("die", [lambda: os._exit(3), lambda: os.kill(os.getpid(), signal.SIGKILL)])
def test_a_sample_that_always_kills_its_worker_is_named(die):
    def fatal(x):
        return die() if x == 37 else x

    with bl.DataLoader(Dataset.range(99).map(fatal), 8, num_workers=2) as loader:
        with pytest.raises(RuntimeError, match=r"died 3 times in a row in map\(fatal\), at sample 37"):
            list(loader)
        assert plain(next(iter(loader))) == list(range(8))


@pytest.mark.parametrize("worker_type", ["process", "thread"])
def test_a_stall_names_the_stage_and_the_sample(worker_type, tmp_path):
    def hang(x):
        while x == 5 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return x

    options = {"num_workers": 1, "worker_type": worker_type, "stall_after": 0.25, "timeout": 5}
    with (
        bl.DataLoader(Dataset.range(9).map(hang), 2, **options) as loader,
        pytest.warns(bl.StallWarning) as reports,
        pytest.raises(TimeoutError, match=r"map\(hang\), at sample 5"),
    ):
        list(loader)
    (tmp_path / "go").touch()
    assert "map(hang), at sample 5" in str(reports[-1].message)


def test_a_member_that_cannot_be_pickled_is_named():
    class Guarded:
        def __init__(self):
            self.parts = {"lock": threading.Lock()}

        def __call__(self, x):
            return x

    loader = bl.DataLoader(Dataset.range(3).map(guarded := Guarded()), num_workers=1)
    before = loader.state_dict()
    with pytest.raises(TypeError, match=r"Guarded\.parts\['lock'\], a lock.*from_factory"):
        list(loader)
    assert loader.state_dict() == before
    guarded.parts.clear()
    with loader:
        assert (loader.epoch, list(loader), loader.epoch) == (0, [0, 1, 2], 1)


def test_results_and_errors_that_cannot_be_pickled():
    class Awkward(ValueError):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")
            self.lock = threading.Lock()

    def fail(x):
        raise Awkward("this", "that")

    with bl.DataLoader(Dataset.range(3).map(fail), num_workers=1) as loader:
        with pytest.raises(Awkward, match="this and that") as caught:
            list(loader)
        assert "sample 0" in message(caught)
    with bl.DataLoader(Dataset.range(3).map(lambda x: {"a": threading.Lock()}), num_workers=1) as loader:
        with pytest.raises(TypeError, match=r"\['a'\], a lock"):
            list(loader)


SLEEPER = """
    import os, signal, time, batchloom as bl
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    def work(x):
        if x == 50:
            sum(range(10**12))  # never lets go of the interpreter lock
        return os.getpid()
    loader, pids = bl.DataLoader(bl.Dataset.range(99).map(work), num_workers=2, prefetch=4), set()
    try:
        for step, pid in enumerate(loader):
            pids.add(pid)
            if step == 40:
                print(*pids, flush=True)
    except KeyboardInterrupt:
        pass
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_nothing_outlives_the_parent(how):
    with python(SLEEPER) as parent:
        pids = list(map(int, parent.stdout.readline().split()))
        time.sleep(0.3)
        parent.send_signal(how)
    assert len(pids) == 2
    eventually(lambda: not any(map(alive, pids)), 5)


@pytest.mark.parametrize("worker_type", ["process", "thread"])
def test_abandoned_iterators_leave_nothing(worker_type):
    def holdings():
        me = psutil.Process()
        shared = [each for each in me.memory_maps(grouped=False) if "memfd:batchloom" in each.path]
        return np.array([len(me.children(recursive=True)), threading.active_count(), me.num_fds(), len(shared)])

    list(bl.DataLoader(Dataset.range(1).map(big), num_workers=1))  # the template stays
    gc.collect()
    before = holdings()
    loader = bl.DataLoader(Dataset.range(999).map(big), 2, num_workers=2, worker_type=worker_type)
    gc.disable()
    try:
        for _ in range(100):
            next(iter(loader))
        del loader
        eventually(lambda: (holdings() <= before).all(), 5)
    finally:
        gc.enable()


def test_a_closed_loader_ends_no_pass_in_silence_and_can_start_again():
    with bl.DataLoader(Dataset.range(10**4).map(abs), num_workers=1) as loader:
        batches = iter(loader)
        next(batches)
        loader.close()
        with pytest.raises(RuntimeError, match="closed"):
            list(batches)
        assert len(list(loader)) == 10**4


def test_kept_batches_need_no_descriptors_and_never_change():
    program = """
        import resource, numpy as np, batchloom as bl
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        with bl.DataLoader(bl.Dataset.range(5000).map(lambda x: np.full(9000, x, "i4")), 1, num_workers=2) as loader:
            kept = list(loader)
            for batch in loader:
                batch[:] = -1
        print(all((batch == step).all() for step, batch in enumerate(kept)))
    """
    assert output_of(program) == "True"


@pytest.mark.parametrize(
    "limit",
    [
        "subprocess.run('mount -t tmpfs -o size=1m tmpfs /dev/shm'.split(), check=True)",
        "shared_memory.AVAILABLE = False",
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))",
        "shared_memory.memfd_create = None",
        "child.USE_TEMPLATE = False",
    ],
)
def test_big_batches_arrive_with_little_or_no_shared_memory(limit):
    program = f"""
        import os, resource, subprocess, numpy as np, batchloom as bl
        from batchloom.runtime.executors import child, shared_memory
        {limit}
        table = np.arange(1 << 18, dtype="f8")
        with bl.DataLoader(bl.Dataset.range(40).map(lambda x: table + x), 4, num_workers=2) as loader:
            print([int(batch[-1, -1]) - len(table) for batch in list(loader) if batch.flags.writeable])
    """
    assert output_of(program, unshare="-m" if "mount" in limit else None) == str(list(range(2, 40, 4)))


def test_cached_functions_of_the_main_script_reach_workers():
    program = """
        import functools, batchloom as bl
        @functools.lru_cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        print(list(bl.DataLoader(bl.ArrayDataset([10, 80]).map(fibonacci), num_workers=1)))
    """
    assert output_of(program) == "[55, 23416728348467685]"
