"""A function on a worker process sees what it would see in the calling process."""

import importlib
import json
import mmap
import multiprocessing
import os
import sys
import tempfile
import textwrap
from multiprocessing import shared_memory
from pathlib import Path

import numpy as np
import psutil
import pytest

import batchloom as bl
from batchloom import Dataset
from tests.checks import exact, output_of


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes modules of the user's, and imports the last."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def modules(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        names.extend(sources)
        importlib.invalidate_caches()
        return importlib.import_module(names[-1])

    yield modules
    for name in names:
        sys.modules.pop(name, None)


def on_workers(function, count=4, workers=2):
    return bl.DataLoader(Dataset.range(count).map(function), num_workers=workers)


def assert_follows(function, *changes):
    """The same workers give what `function` gives here, at first and after each change."""
    with on_workers(function) as loader:
        for change in (lambda: None, *changes):
            change()
            assert exact(list(loader)) == exact([function(index) for index in range(4)])


def test_globals_and_class_attributes_follow_the_caller(write):
    mine = write(
        mine="""
        import argparse, dataclasses, pathlib, numpy as np
        SCALE, ROOT, TABLE = 1, pathlib.Path("a"), np.zeros(3)
        LABELS = list({"cat", "dog", "cow", "hen", "fox", "owl", "elk", "bee"})
        ARGS = argparse.Namespace(size=1)
        @dataclasses.dataclass
        class Encoder:
            labels: list
        ENCODER = Encoder(LABELS)
        class Outer:
            class Inner:
                offset = 0
            @property
            def doubled(self):
                return 2 * SCALE
        def first(x): return x
        def second(x): return -x
        chosen = first
        def read(x):
            computed = globals().get("LA" + str(x and "TE"))
            return (SCALE, ROOT, TABLE.copy(), LABELS, ARGS.size, ENCODER.labels, Outer.Inner.offset,
                    Outer().doubled, chosen(x), computed)
        """
    )
    mine.SCALE = 10
    assert_follows(
        mine.read,
        lambda: vars(mine).update(SCALE=True, ROOT=Path("b"), chosen=mine.second, LATE={"new": [1.5]}),
        lambda: (mine.TABLE.fill(7), mine.LABELS.reverse(), setattr(mine.ARGS, "size", 3)),
        lambda: (setattr(mine.Outer.Inner, "offset", 5), setattr(mine, "chosen", lambda x: x + 100)),
        lambda: vars(mine).update(SCALE=1, chosen=mine.first),
    )


def test_an_object_under_several_names_changes_for_the_same_ones(write):
    mine = write(
        settings="PRESETS = {'small': {'n': 1}, 'big': {'n': 2}}; CURRENT = PRESETS['small']; STOP = ['a']",
        mine="""
        import settings
        from settings import STOP
        count = STOP.count
        class Missing: pass
        NOTHING = Missing()
        def read(x, stop=STOP, *, nothing=NOTHING):
            return settings.PRESETS, settings.CURRENT, settings.STOP, STOP, stop, nothing is NOTHING
        def counted(x):
            return count("b")
        """,
    )
    settings = mine.settings
    assert_follows(mine.counted, lambda: settings.STOP.append("b"))
    assert_follows(
        mine.read,
        lambda: setattr(settings, "CURRENT", settings.PRESETS["big"]),
        lambda: settings.STOP.append("c"),
        lambda: setattr(settings, "STOP", ["d"]),
        lambda: setattr(mine, "STOP", ["e"]),
    )


def test_modules_that_are_imported_late_and_that_fill_a_registry(write):
    mine = write(
        registry="ALL = []",
        plugin="import registry\ndef one(): return 1\nregistry.ALL.append(one)\nSIZE = 1",
        mine="""
        import importlib
        def read(x):
            plugin = importlib.import_module("plug" + "in"[: x + 2])
            return plugin.SIZE, [each() for each in plugin.registry.ALL], type(plugin.__loader__).__name__
        """,
    )
    importlib.import_module("plugin").SIZE = 9
    assert_follows(mine.read)


def test_what_a_worker_caches_in_its_globals_stays(write, tmp_path):
    mine = write(
        mine=f"""
        import os
        _handle, _ready, _seen, EPOCH = None, False, {{}}, 0
        def read(x):
            global _handle, _ready
            if not _ready:
                _handle, _ready = open({str(tmp_path / "opens")!r}, "a"), True
                print(os.getpid(), file=_handle, flush=True)
            _seen[EPOCH] = _handle.name
            return list(_seen)
        """
    )
    with on_workers(mine.read, 1, workers=1) as loader:
        for mine.EPOCH in range(3):
            assert list(loader) == [list(range(mine.EPOCH + 1))]
    assert len((tmp_path / "opens").read_text().split()) == 1
    mine.read(0)  # the caller's handle cannot be sent, so its flag must not be
    with mine._handle, on_workers(mine.read, 1, workers=1) as loader:
        assert list(loader) == [[2]]


def test_what_a_worker_caches_in_the_main_scripts_globals_stays():
    program = """
        import threading, batchloom as bl
        _lock, seen, EPOCH = None, [], 0
        def read(x):
            global _lock
            fresh, _lock = _lock is None, _lock or threading.Lock()
            seen.append(EPOCH)
            return fresh, *seen
        with bl.DataLoader(bl.Dataset.range(1).map(read), num_workers=1) as loader:
            for EPOCH in range(4):
                seen += [9] * (EPOCH == 2)
                print(*loader)
    """
    assert output_of(program).splitlines() == ["(True, 0)", "(False, 0, 1)", "(False, 9, 2)", "(False, 9, 2, 3)"]


def test_a_data_frame_and_a_pipeline_that_the_caller_has_put_in_a_module(write):
    pandas = pytest.importorskip("pandas")
    mine = write(
        mine="""
        FRAME = STEPS = None
        class Add:
            def __init__(self, amount): self.amount = amount
        def read(x): return FRAME["name"][x], [step.amount for step in STEPS]
        """
    )
    mine.FRAME, mine.STEPS = pandas.DataFrame({"name": list("abcd")}), [mine.Add(1)]
    assert_follows(
        mine.read,
        lambda: mine.FRAME.__setitem__("name", list("efgh")),
        lambda: setattr(mine.STEPS[0], "amount", 2),
    )


def test_large_globals_are_followed_where_they_are_used_and_left_alone_elsewhere(write):
    mine = write(
        mine="""
        import numpy as np
        class Counted:
            pickled = 0
            def __getstate__(self):
                Counted.pickled += 1
                return {}
        WORDS, TABLE = [str(n) for n in range(50_000)], np.zeros(50_000)
        UNUSED = [Counted(), *range(100_000)]
        def unused(): return UNUSED
        def read(x): return WORDS[x], TABLE[x]
        """
    )
    assert_follows(mine.read, lambda: mine.WORDS.__setitem__(1, "new"), lambda: mine.TABLE.__setitem__(2, 5), list)
    assert mine.Counted.pickled == 0


def test_a_generator_in_a_modules_globals_never_repeats(write):
    mine = write(mine="import numpy as np\nRNG = np.random.default_rng(0)\ndef draw(x): return RNG.random()")

    def draws(workers):
        with bl.DataLoader(Dataset.range(20).map(mine.draw), seed=0, num_workers=workers) as loader:
            return [*loader, *loader]

    assert len(set(found := draws(2))) == 40
    assert found == draws(1)


def test_the_environment_arguments_folder_and_settings_follow_the_caller(monkeypatch, tmp_path):
    from PIL import ImageFile

    def read(_):
        variables = [os.environ.get(name) for name in ("STAGE", "PYTHONHASHSEED")]
        limits = sys.getrecursionlimit(), np.geterr()["divide"], ImageFile.LOAD_TRUNCATED_IMAGES
        return variables, list(sys.argv), os.getcwd(), limits

    limit = sys.getrecursionlimit()
    try:
        with np.errstate():
            assert_follows(
                read,
                lambda: (monkeypatch.setenv("STAGE", "one"), monkeypatch.setattr(sys, "argv", ["train", "--fast"])),
                lambda: (monkeypatch.setenv("STAGE", "two"), monkeypatch.chdir(tmp_path), sys.setrecursionlimit(4321)),
                lambda: (monkeypatch.delenv("STAGE"), np.seterr(divide="raise")),
                lambda: monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True),
            )
    finally:
        sys.setrecursionlimit(limit)


def test_workers_hash_alike_and_as_a_caller_with_a_hash_seed():
    program = """
        import batchloom as bl
        hashes = set(bl.DataLoader(bl.Dataset.range(20).map(lambda x: hash("token")), num_workers=3))
        print(*hashes, hashes == {hash("token")})
    """
    unseeded, seeded = ({**os.environ, "PYTHONHASHSEED": seed} for seed in ("random", "7"))
    first = output_of(program, env=unseeded)
    assert len(first.split()) == 2
    assert first == output_of(program, env=unseeded)
    assert output_of(program, env=seeded).split()[1:] == ["True"]


class Marks:
    """Writes to what it holds."""

    def __init__(self, *held):
        self.held = held

    def __len__(self):
        return 4

    def __getitem__(self, index):
        for each in self.held:
            each[index] = each[index] + index + 1
        return index


def test_writes_to_shared_things_reach_the_caller(tmp_path):
    import torch

    block = shared_memory.SharedMemory(create=True, size=32)
    with multiprocessing.get_context("spawn").Manager() as manager, tempfile.TemporaryFile() as nameless:
        held = [
            torch.zeros(4).share_memory_(),
            torch.zeros(4, 3, dtype=torch.bfloat16).share_memory_()[:, 1],
            torch.zeros(4).share_memory_().numpy(),
            np.memmap(tmp_path / "whole", "f8", "w+", shape=4),
            np.lib.format.open_memmap(tmp_path / "part.npy", "w+", "i4", (9, 2))[7:3:-1, 1],
            np.memmap(nameless, "f8", "w+", shape=4),
            np.ndarray(4, "i8", block.buf),
            multiprocessing.RawArray("i", 4),
            manager.dict(dict.fromkeys(range(4), 0)),
        ]
        private = np.memmap(tmp_path / "whole", "f8", "c", shape=4)
        private[:] = 0
        with bl.DataLoader(Marks(*held, private), num_workers=2) as loader:
            assert list(loader) == list(loader) == [0, 1, 2, 3]
        assert [[float(each[index]) for index in range(4)] for each in held] == [[2, 4, 6, 8]] * len(held)
        assert not private.any()
    del held, loader
    block.unlink()


def test_torchs_default_dtype_and_a_shared_tensor_in_a_modules_globals(write):
    mine = write(
        mine="""
        import torch
        COUNTS = torch.zeros(4).share_memory_()
        def count(x):
            COUNTS[x] += 1
            return torch.zeros(1).dtype
        """
    )
    with on_workers(mine.count) as loader:
        assert set(loader) == {mine.torch.float32}
        mine.torch.set_default_dtype(mine.torch.float64)
        try:
            assert set(loader) == {mine.torch.float64}
        finally:
            mine.torch.set_default_dtype(mine.torch.float32)
    assert mine.COUNTS.tolist() == [2] * 4


@pytest.mark.parametrize("listed", [True, False])
def test_views_of_a_memory_map_are_mapped_again(tmp_path, monkeypatch, listed):
    monkeypatch.setattr("batchloom.runtime.executors.mappings.LISTED", listed)
    np.arange(100_000).tofile(path := tmp_path / "tokens")
    whole = np.memmap(path, int, "r", offset=5000 * 8)
    views = [whole, whole[:-1], whole.reshape(-1, 10).T, whole[::-3], np.asarray(whole)[7:], whole[9:].view("i4")]

    def read(index):
        base = view = views[index]
        while isinstance(base, np.ndarray):
            base = base.base
        assert isinstance(base, mmap.mmap)
        return type(view).__name__, view.flags.writeable, np.array(view), view

    with on_workers(read, len(views)) as loader:
        assert exact(list(loader)) == exact(list(map(read, range(len(views)))))


def test_a_map_of_a_file_that_was_replaced_keeps_its_values(tmp_path):
    np.arange(9).tofile(path := tmp_path / "tokens")
    old = np.memmap(path, int, "r")
    path.unlink()
    np.zeros(9).tofile(path)
    assert_follows(lambda index: int(old[index]))


def test_an_open_text_file_is_refused():
    class Lines:
        def __call__(self, index):
            return self.file.readline()

    lines = Lines()
    with open(__file__) as lines.file, pytest.raises(TypeError, match=r"Lines\.file, a TextIOWrapper.*from_factory"):
        list(on_workers(lines))


class Listing:
    def __init__(self, items, use):
        self.items = self.alias = items
        self.use = use

    def __call__(self, index):
        assert self.items is self.alias
        return self.use(self.items, index)


def list_uses(items, index):
    found = [
        list(items)[-2:],
        len(items),
        isinstance(items, list),
        items[index],
        items[np.int64(-1)],
        items[5:1:-2],
        next(iter(items)),
    ]
    with pytest.raises(IndexError):
        items[len(items)]
    found += [([0] + items)[:2], (items + items)[-1], items[3] in items, items.index(items[9]), items == items.copy()]
    items.append(index)
    return *found, items.pop(), sorted(items)[0], next(reversed(items))


@pytest.mark.parametrize("item", [lambda n: f"é\udc80/{n}", lambda n: (str(n), n / 2, None), lambda n: [n]])
def test_a_long_list_behaves_as_a_list(item):
    assert_follows(Listing(list(map(item, range(100_000))), list_uses))


def test_a_long_list_of_paths_is_one_copy_for_all_workers():
    def private_bytes(items, index):
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared, items[-1], json.dumps(list(map(str, items[:2])))

    def held(count):
        paths = [Path(f"{'folder/' * 2}{'x' * 200}{n}") for n in range(count)]
        with on_workers(Listing(paths, private_bytes), 1, workers=1) as loader:
            size, last, _ = next(iter(loader))
        assert last == paths[-1]
        return size

    small = held(10)
    assert held(100_000) - small < 200 * 100_000 / 4
