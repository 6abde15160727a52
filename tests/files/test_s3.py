"""A real S3-compatible server on loopback, behind a relay that can drop connections."""

import http.client
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest

import batchloom as bl
from tests.checks import assert_runs_anywhere, eventually, exact
from tests.files.writing import SMALL, WRITERS, id_of, ids_of, parquet, saved


class Relay(BaseHTTPRequestHandler):
    """Notes each read of an object, and cuts the next `drops` of them off halfway."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        upstream = http.client.HTTPConnection("127.0.0.1", server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        content = response.read()
        upstream.close()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and "?" not in self.path:
            with server.lock:
                server.reads.append((self.headers["Range"], len(content)))
                if server.drops:
                    server.drops -= 1
                    content = content[: len(content) // 2]
        self.wfile.write(content)
        self.close_connection = True

    do_GET = do_HEAD = do_PUT = relay


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.upper().startswith("AWS_") or name.upper().endswith("PROXY")]:
            patch.delenv(name)
        nowhere = str(tmp_path_factory.mktemp("aws") / "none")
        for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE":
            patch.setenv(name, nowhere)
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
            patch.setenv(name, "dummy")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        s3fs, servers = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
        moto = servers.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        moto.start()
        with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
            relay.upstream, relay.lock, relay.reads, relay.drops = moto.get_host_and_port()[1], threading.Lock(), [], 0
            relay.options = {"endpoint_url": f"http://127.0.0.1:{relay.server_port}"}
            patch.setenv("AWS_ENDPOINT_URL", relay.options["endpoint_url"])
            threading.Thread(target=relay.serve_forever, daemon=True).start()
            relay.fs = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{relay.upstream}")
            relay.fs.mkdir("data")
            yield relay
            relay.shutdown()
        moto.stop()


def shard(name, ids):
    """Rows of a kilobyte, so that a few are past the budget."""
    if name.endswith("tar"):
        return WRITERS["a.tar"](ids)
    return parquet(pa.table({"id": ids, "bin": [b"%01000d" % id for id in ids]}), row_group_size=8)


@pytest.fixture(params=["a.parquet", "a.tar"])
def shards(request, s3, tmp_path):
    """The URL of three shards, and a folder with the same."""
    for number in range(3):
        name, content = f"{number}{request.param}", shard(request.param, range(40 * number, 40 * number + 40))
        s3.fs.pipe_file(f"data/{request.param}/{name}", content)
        saved(tmp_path, name, content)
    s3.reads.clear()
    s3.drops = 0
    return f"s3://data/{request.param}/", tmp_path


def test_remote_shards_read_as_local_ones_by_ranges(s3, shards):
    url, folder = shards
    expected = exact(list(bl.read(folder).shuffle(seed=0)))
    assert exact(list(bl.read(url + "*", storage_options=s3.options).shuffle(seed=0))) == expected
    assert all(asked is not None for asked, _ in s3.reads)
    assert_runs_anywhere(bl.read(url, storage_options=s3.options).shuffle().map(dict).batch(10), ids_of)


def test_dropped_connections_are_retried_by_the_client(s3, shards):
    s3.drops = 3
    dataset = bl.read(shards[0], storage_options=s3.options, budget=SMALL)
    assert not s3.drops
    s3.drops = 3
    assert sorted(map(id_of, dataset.shuffle(seed=0))) == list(range(120))
    assert not s3.drops


def test_a_lasting_outage_is_an_error_and_no_bad_row_and_the_next_pass_recovers(s3):
    s3.fs.pipe_file("data/outage.parquet", shard("a.parquet", range(24)))
    dataset = bl.read("s3://data/outage.parquet", storage_options=s3.options).shuffle(seed=0).skip_errors(None)
    s3.drops = 1000
    with pytest.raises(ConnectionError, match="s3://data/outage.parquet, offset"):
        list(dataset)
    eventually(lambda: not any(thread.name.startswith("batchloom-read") for thread in threading.enumerate()))
    s3.drops = 0
    assert sorted(map(id_of, dataset)) == list(range(24))


def test_only_the_chosen_columns_are_fetched(s3):
    content = parquet(pa.table({"id": range(100), "bin": [os.urandom(20_000) for _ in range(100)]}))
    s3.fs.pipe_file("data/wide.parquet", content)
    s3.reads.clear()
    assert len(list(bl.read("s3://data/wide.parquet", columns="id", storage_options=s3.options))) == 100
    assert sum(size for _, size in s3.reads) < len(content) / 10


def test_an_object_that_is_replaced_while_in_use_is_an_error(s3):
    s3.fs.pipe_file("data/lines.txt", b"old\n" * 3000)
    dataset = bl.read("s3://data/lines.txt", storage_options=s3.options, budget=SMALL)
    s3.fs.pipe_file("data/lines.txt", b"new\n" * 3000)
    with pytest.raises(OSError, match="lines.txt has changed"):
        list(dataset)
