"""How worker processes start and end."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import batchloom as bl
from batchloom import Dataset
from tests.checks import eventually, output_of, python
from tests.running.test_workers import alive


def library(folder, name, source=""):
    """An installed module that notes each process that imports it."""
    (folder / "site-packages").mkdir(exist_ok=True)
    note = f"with open({str(folder / name)!r}, 'a') as log: print(os.getpid(), file=log)"
    (folder / "site-packages" / f"{name}.py").write_text(f"import os\n{note}\n{source}")
    return lambda: len((folder / name).read_text().split())


def test_later_loaders_import_no_library_again_and_inherit_no_state(tmp_path):
    at_top, in_function = library(tmp_path, "heavy", "calls = []"), library(tmp_path, "late")
    (tmp_path / "mine.py").write_text(
        "import heavy\ndef work(x):\n    import late\n    heavy.calls.append(x)\n    return len(heavy.calls)"
    )
    program = """
        import sys, batchloom as bl
        sys.path += [sys.argv[1], sys.argv[1] + "/site-packages"]
        import mine
        print([list(bl.DataLoader(bl.Dataset.range(2).map(mine.work), num_workers=1)) for _ in range(4)])
    """
    assert output_of(program, tmp_path) == str([[1, 2]] * 4)
    assert (at_top(), in_function()) == (2, 2)  # the template, and the caller or the first worker


def test_a_library_that_starts_a_thread_is_never_forked(tmp_path):
    plain = library(tmp_path, "plain")
    source = "from concurrent import futures\npool = futures.ThreadPoolExecutor(1)\npool.submit(int).result()"
    library(tmp_path, "threaded", source)
    program = """
        import os, sys, batchloom as bl
        sys.path.append(sys.argv[1] + "/site-packages")
        import plain, threaded
        earlier = bl.DataLoader(bl.Dataset.range(1).map(lambda x: plain and os.getpid()), num_workers=1)
        pids = list(earlier)
        plan = bl.Dataset.range(3).map(lambda x: threaded.pool.submit(abs, -x).result())
        print([list(bl.DataLoader(plan, num_workers=2, timeout=20)) for _ in range(2)], list(earlier) == pids)
    """
    assert output_of(program, tmp_path) == "[[0, 1, 2], [0, 1, 2]] True"
    assert plain() == 3


def test_an_import_that_hangs_is_a_timeout_and_leaves_nothing(tmp_path):
    library(tmp_path, "stuck", "import time\nif os.getsid(0) == os.getpid(): time.sleep(600)")
    program = """
        import sys, psutil, batchloom as bl
        sys.path.append(sys.argv[1] + "/site-packages")
        import stuck
        try:
            list(bl.DataLoader(bl.Dataset.range(3).map(lambda x: stuck.__name__), num_workers=1, timeout=1))
        except TimeoutError:
            print(*(child.pid for child in psutil.Process().children(recursive=True)))
    """
    (pid,) = output_of(program, tmp_path).split()
    assert not alive(int(pid))


def test_later_workers_have_the_callers_streams_and_limits_of_now(tmp_path):
    program = """
        import os, resource, sys, batchloom as bl
        def work(x):
            print(resource.getrlimit(resource.RLIMIT_NOFILE)[0] == 99)
        for step in range(3):
            list(bl.DataLoader(bl.Dataset.range(1).map(work), num_workers=1))
            if step:
                resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))
            else:
                os.dup2(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT), 1)
    """
    assert output_of(program, tmp_path / "log") == "False"
    assert (tmp_path / "log").read_text() == "False\nTrue\n"


@pytest.mark.parametrize("template", [True, False])
def test_workers_end_with_a_killed_parent_whose_fork_lives_on(template):
    program = f"""
        import os, time, psutil, batchloom as bl
        from batchloom.runtime.executors import child
        child.USE_TEMPLATE = {template}
        loader = bl.DataLoader(bl.Dataset.range(9).map(abs), num_workers=2)
        list(loader)
        family = [each.pid for each in psutil.Process().children(recursive=True)]
        if helper := os.fork():
            print(helper, *family, flush=True)
        time.sleep(60)
    """
    with python(program) as parent:
        helper, *family = map(int, parent.stdout.readline().split())
        parent.kill()
    try:
        assert len(family) == 2 + template
        eventually(lambda: not any(map(alive, family)), 10)
        assert alive(helper)
    finally:
        os.kill(helper, signal.SIGKILL)


def test_a_fork_of_the_parent_has_workers_of_its_own_and_disturbs_none():
    program = """
        import os, sys, batchloom as bl
        loader = bl.DataLoader(bl.Dataset.range(50).map(lambda x: (x, os.getpid())), num_workers=2, prefetch=4)
        pids, batches = {pid for _, pid in loader}, iter(loader)
        first = next(batches)
        if not os.fork():
            del batches
            own = {pid for _, pid in loader}
            loader.close()
            sys.exit(bool(own & pids))
        print(os.wait()[1], [x for x, pid in [first, *batches] if pid in pids] == list(range(50)))
    """
    assert output_of(program) == "0 True"


def test_workers_outlive_the_thread_that_started_them():
    program = """
        import os, threading, time, batchloom as bl
        loader, pids = bl.DataLoader(bl.Dataset.range(1).map(lambda x: os.getpid()), num_workers=1), []
        thread = threading.Thread(target=lambda: pids.extend(loader))
        thread.start()
        thread.join()
        time.sleep(0.2)
        print(list(loader) == pids)
    """
    assert output_of(program) == "True"


def test_a_subprocess_may_read_standard_input_and_ends_with_its_worker():
    def work(_):
        read = subprocess.run([sys.executable, "-Sc", "import sys; print(len(sys.stdin.read()))"], capture_output=True)
        return read.stdout, subprocess.Popen(["sleep", "60"]).pid

    with bl.DataLoader(Dataset.range(1).map(work), num_workers=1) as loader:
        ((output, pid),) = loader
    assert output == b"0\n"
    eventually(lambda: not alive(pid), 10)


def test_a_peek_in_mid_epoch_of_a_function_that_holds_an_array():
    table = np.arange(1 << 13)
    with bl.DataLoader(Dataset.range(60).map(lambda x: int(table[x])), num_workers=2, prefetch=8) as loader:
        for step, value in enumerate(loader):
            assert (value, loader.peek()) == (step, (step + 1) % 60)


@pytest.mark.parametrize("fault", [lambda: time.sleep(600), lambda: sys.exit(4), lambda: signal.raise_signal(11)])
def test_a_sample_that_hangs_exits_or_crashes_is_named_and_leaves_no_process(fault, tmp_path):
    def work(x):
        (tmp_path / str(os.getpid())).touch()
        return fault() if x == 2 else x

    list(bl.DataLoader(Dataset.range(1).map(work), num_workers=1))  # so that no import counts towards the timeout
    with bl.DataLoader(Dataset.range(4).map(work), num_workers=2, timeout=3) as loader:
        with pytest.raises((RuntimeError, TimeoutError), match=r"map\(work\), at sample 2( \((exit status 4|.*11)|\b)"):
            list(loader)
    assert not any(psutil.pid_exists(int(path.name)) for path in tmp_path.iterdir())


def test_loaders_start_from_several_threads_at_once():
    found = []

    def run():
        with bl.DataLoader(Dataset.range(9).map(abs), num_workers=2) as loader:
            found.append(list(loader))

    threads = [threading.Thread(target=run) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == [list(range(9))] * 4


def test_an_epoch_is_the_same_when_the_template_is_killed():
    program = """
        import psutil, batchloom as bl
        found = []
        for value in bl.DataLoader(bl.Dataset.range(90).map(abs), num_workers=2, prefetch=4):
            found.append(value)
            if value in (10, 60):
                psutil.Process().children()[-1].kill()
        print(found == list(range(90)))
    """
    assert output_of(program) == "True"
