"""A real local Ray instance, cut off from every network but loopback."""

import os
import tempfile
from pathlib import Path

import pytest

import batchloom as bl
from tests.checks import output_of

PROGRAM = """
    import fcntl, os, socket, struct, sys
    with socket.socket() as handle:  # ip link set lo up
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 0x41))

    import numpy as np, ray, batchloom as bl
    from tests.checks import exact

    ray.init(include_dashboard=False, num_cpus=2, object_store_memory=200 << 20, log_to_driver=False)
    home, table = os.environ["HOME"], np.arange(100_000)

    def augment(x, rng):
        if x == 77 and os.path.exists(f"{home}/kill"):
            os.remove(f"{home}/kill")
            os.kill(os.getpid(), 9)
        return {"ids": table[x : x + 1 + x % 7], "noise": rng.random()}

    plan = bl.Dataset.range(300).shuffle().filter(lambda x: x % 3).random_map(augment).bucket_batch(8)
    inline, remote = bl.DataLoader(plan, seed=0), bl.DataLoader(plan, seed=0, num_workers=2, worker_type="ray")
    expected = [exact(list(inline)), exact(list(inline))]
    assert exact(list(remote)) == expected[0]
    open(f"{home}/kill", "w").close()
    assert exact(list(remote)) == expected[1]
    assert not os.path.exists(f"{home}/kill")

    import mine
    seen = bl.DataLoader(bl.Dataset.range(4).map(mine.read), num_workers=2, worker_type="ray")
    for mine.SCALE in (10, 20):
        os.environ["STAGE"], sys.argv[1:], mine.TABLE[0] = str(mine.SCALE), [str(mine.SCALE)], mine.SCALE
        sys.setrecursionlimit(2000 + mine.SCALE)
        assert list(seen) == [mine.read(0)] * 4
    marks = np.memmap(f"{home}/marks", int, "w+", shape=5)[1:]
    def mark(x):
        marks[x] = 1
        return hash("token")
    print("hashes:", *set(bl.DataLoader(bl.Dataset.range(4).map(mark), num_workers=2, worker_type="ray")), ".")
    assert marks.all()

    def fatal(x):
        return os._exit(1) if x == 5 else x

    try:
        list(bl.DataLoader(bl.Dataset.range(9).map(fatal), 4, num_workers=1, worker_type="ray"))
    except RuntimeError as error:
        print(error)
    ray.shutdown()
"""
HASH = "print(hash('token'))"
MINE = """
import os, sys, numpy as np
SCALE, LABELS, TABLE = 1, list(set("abcdefgh")), np.zeros(50_000)
def read(x):
    return SCALE, LABELS, float(TABLE[0]), os.environ["STAGE"], sys.argv, sys.getrecursionlimit()
"""


def test_ray_gives_the_inline_bytes_sees_what_the_caller_sees_and_survives_a_killed_worker():
    with tempfile.TemporaryDirectory() as home:  # short, for the paths of Ray's sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses
        Path(home, "mine.py").write_text(MINE)
        path = os.pathsep.join(filter(None, [home, os.environ.get("PYTHONPATH")]))
        settings = {"PYTHONPATH": path, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        output = output_of(PROGRAM, unshare="-n", env={**os.environ, **settings, "HOME": home, "RAY_TMPDIR": home})
    assert "died 3 times in a row in map(fatal), at sample 5" in output
    seeded = {"PYTHONHASHSEED": "1", **os.environ}
    assert f"hashes: {output_of(HASH, env=seeded)} ." in output


def test_no_ray_running_is_refused_at_once():
    with pytest.raises(RuntimeError, match=r"ray\.init\(\) first"):
        bl.DataLoader(range(3), num_workers=1, worker_type="ray")
