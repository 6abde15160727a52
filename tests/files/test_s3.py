"""A real S3-compatible server on loopback, behind a relay that can drop connections."""

import http.client
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pytest

import batchloom as bl
from batchloom.files.paths import find
from batchloom.files.remote import retries
from tests.checks import assert_runs_anywhere, eventually, exact
from tests.files.servers import all_that_is_said, in_a_fork
from tests.files.writing import SMALL, WRITERS, id_of, ids_of, parquet, saved


class Relay(BaseHTTPRequestHandler):
    """Notes each read of an object, and cuts the next `drops` of them off halfway."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if server.refusals and self.command == "GET":
            content = f"<Error><Code>{server.refusals.pop()}</Code><Message>{self.headers}</Message></Error>".encode()
            self.send_response_only(403 if b"AccessDenied" in content else 500)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)
            return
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
            relay.refusals = []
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


def test_a_lasting_outage_is_an_error_and_no_bad_row_and_the_next_pass_recovers(s3, monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", [])  # the client's own attempts take seconds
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


def test_the_markers_of_folders_are_not_files(s3):
    for key, content in {"d/": b"", "d/e/": b"", "d/e_$folder$": b"", "d/e/a.txt": b"1", "d/f.txt": b"2"}.items():
        s3.fs.call_s3("put_object", Bucket="data", Key=key, Body=content)
    for url in "s3://data/d/**", "s3://data/d/*", "s3://data/d/", "s3://data/d":
        assert list(bl.read(url, storage_options=s3.options)) == ["1", "2"]


def test_an_object_keeps_the_name_and_version_that_caches_were_made_with(s3):
    s3.fs.pipe_file("data/one.txt", b"1")
    ((file,),) = find("s3://data/one.txt", s3.options)
    assert (file.name, file.size, file.version) == ("s3://data/one.txt", 1, 'ETag "c4ca4238a0b923820dcc509a6f75849b"')


def test_shards_are_read_in_a_fork_and_by_its_parent_afterwards(s3, shards):
    dataset = bl.read(shards[0], storage_options=s3.options, budget=SMALL).take(20)
    assert in_a_fork(lambda: list(map(id_of, dataset)) == list(range(20)))
    assert list(map(id_of, dataset)) == list(range(20))


def test_a_server_error_is_retried_and_a_refusal_shows_no_credentials(s3, short_pauses):
    s3.fs.pipe_file("data/secret.txt", b"1")
    options = s3.options | {"key": "hush-key", "secret": "hush-secret", "token": "hush-token"}
    options["config_kwargs"] = {"retries": {"max_attempts": 0}}
    s3.refusals[:] = ["InternalError"] * 2
    assert list(bl.read("s3://data/secret.txt", storage_options=options)) == ["1"]
    s3.refusals[:] = ["AccessDenied"]
    with pytest.raises(PermissionError, match="s3://data/secret.txt") as caught:
        bl.read("s3://data/secret.txt", storage_options=options)
    assert "hush" not in all_that_is_said(caught.value)
