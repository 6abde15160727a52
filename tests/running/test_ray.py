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

    def fatal(x):
        return os._exit(1) if x == 5 else x

    try:
        list(bl.DataLoader(bl.Dataset.range(9).map(fatal), 4, num_workers=1, worker_type="ray"))
    except RuntimeError as error:
        print(error)
    ray.shutdown()
"""


def test_ray_gives_the_inline_bytes_also_when_a_worker_is_killed():
    with tempfile.TemporaryDirectory() as home:  # short, for the paths of Ray's sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        output = output_of(PROGRAM, unshare="-n", env={**os.environ, **settings, "HOME": home, "RAY_TMPDIR": home})
    assert "died 3 times in a row in map(fatal), at sample 5" in output


def test_no_ray_running_is_refused_at_once():
    with pytest.raises(RuntimeError, match=r"ray\.init\(\) first"):
        bl.DataLoader(range(3), num_workers=1, worker_type="ray")
