"""Files behind HTTP and FTP servers on loopback, and behind fsspec's chained file systems."""

import gzip
import json
import os
import pickle
import warnings
from itertools import count

import fsspec
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import batchloom as bl
from batchloom.blocks.waiting import StallWarning
from batchloom.files.paths import find
from batchloom.files.remote import retries, servers
from tests.checks import eventually
from tests.files.servers import all_that_is_said, ftp_server, in_a_fork, web_server
from tests.files.writing import SMALL, WRITERS, id_of, parquet, saved, tar, zipped

pytestmark = pytest.mark.usefixtures("short_pauses")
SECRET = "hush-hush"
IDS = list(range(300))
KINDS = ["a.jsonl", "a.csv.gz", "a.parquet", "stream.arrow", "a.npz", "a.rec"]


@pytest.fixture
def web(tmp_path):
    for name in KINDS:
        saved(tmp_path, f"site/{name}", WRITERS[name](IDS))
    with web_server(tmp_path / "site") as server:
        server.folder = tmp_path / "site"
        yield server


def ids(dataset):
    return list(map(id_of, dataset))


def lines(start, stop):
    return "".join(f"{number}\n" for number in range(start, stop)).encode()


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("faults", [[503], [429, "drop", 500], ["cut"]], ids=str)
def test_passing_faults_change_nothing_wherever_they_strike(web, name, faults):
    turns = count()
    web.fault = lambda request: (faults + [None] * 3)[next(turns) % (len(faults) + 3)]
    assert ids(bl.read(f"{web.url}/{name}")) == IDS


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    ("fault", "error"), [(503, ConnectionError), ("drop", ConnectionError), (403, PermissionError)], ids=str
)
def test_a_lasting_fault_is_named_without_a_secret_and_is_never_a_bad_row(web, name, fault, error):
    url, options = f"{web.url}/{name}?sig={SECRET}", {"headers": {"Authorization": f"Bearer {SECRET}"}}
    dataset = bl.read(url, storage_options=options, budget=SMALL).skip_errors(None)
    for served in 0, 1, 2:
        turns = count()
        web.fault = lambda request, turns=turns, served=served: fault if next(turns) >= served else None
        with pytest.raises(error, match=f"{web.url}/{name}") as caught:
            list(bl.read(url, storage_options=options).skip_errors(None))
        assert SECRET not in all_that_is_said(caught.value)
    web.fault = lambda request: None
    assert ids(dataset) == IDS
    assert all(headers["Authorization"] == f"Bearer {SECRET}" for _, _, headers in web.asked)


def test_an_outage_while_an_archive_is_opened_is_not_taken_for_damage(web):
    saved(web.folder, "b.zip", zipped({"a.txt": os.urandom(200_000).hex()}))
    web.fault = lambda request: 503 if "Range" in request.headers else None
    with pytest.raises(ConnectionError, match="b.zip, offset"):
        bl.read(f"{web.url}/b.zip")


def test_attempts_are_bounded_and_a_refusal_is_not_repeated(web):
    for status, attempts, error in (503, len(retries.PAUSES) + 1, ConnectionError), (401, 1, PermissionError):
        web.asked.clear()
        web.fault = lambda request, status=status: status
        with pytest.raises(error, match=f"HTTP status {status}"):
            bl.read(f"{web.url}/a.jsonl")
        assert [command for command, _, _ in web.asked].count("GET") == attempts


@pytest.mark.parametrize(
    "url", ["{}/none.csv?sig=SECRET", "{}/*.none", "{}/{{1..2}}.csv?SECRET", "zip://a.csv::{}/b.zip?k=SECRET"]
)
def test_a_missing_file_is_named_without_a_secret(web, url):
    with pytest.raises(FileNotFoundError, match="127.0.0.1") as caught:
        bl.read(url.format(web.url.replace("//", f"//me:{SECRET}@")).replace("SECRET", SECRET))
    assert SECRET not in all_that_is_said(caught.value)


def test_no_secret_is_saved_or_shown(web, tmp_path, saved_indexes):
    saved(web.folder, "b.jsonl", WRITERS["a.jsonl"](range(900)) + b"oops\n")
    url = f"{web.url.replace('//', f'//me:{SECRET}@')}/b.jsonl?sig={SECRET}"
    dataset = bl.read(url, budget=SMALL, storage_options={"headers": {"X-Key": SECRET}})
    loader = bl.DataLoader(dataset.skip_errors().shuffle(seed=0))
    assert len(list(loader)) == len(list(dataset.take(900).cache(tmp_path / "kept/cache"))) == 900
    files = [*saved_indexes.iterdir(), *(path for path in (tmp_path / "kept").rglob("*") if path.is_file())]
    assert len(files) > 1 and not any(SECRET.encode() in path.read_bytes() for path in files)
    said = json.dumps(loader.state_dict()) + repr(dataset) + all_that_is_said(loader.failures[0].error)
    assert "b.jsonl, line 901" in said and SECRET not in said


@pytest.mark.parametrize("name", ["wide.parquet", "long.txt", "long.txt.gz"])
def test_a_server_that_hangs_is_reported_like_a_stalled_worker(web, name):
    saved(web.folder, "long.txt", lines(0, 3000))
    saved(web.folder, "long.txt.gz", gzip.compress(lines(0, 3000)))
    saved(web.folder, "wide.parquet", parquet(pa.table({"bin": [os.urandom(400) for _ in IDS]}), row_group_size=20))
    dataset = bl.read(f"{web.url}/{name}?sig={SECRET}", budget=SMALL).shuffle(seed=0)
    web.fault = lambda request: "hang"
    with pytest.warns(StallWarning, match=f"the server of {web.url}/{name}, offset"):
        with pytest.raises(TimeoutError, match=f"{name}, offset.*timeout=0.3") as caught:
            list(bl.DataLoader(dataset.skip_errors(None), stall_after=0.1, timeout=0.3))
    assert SECRET not in all_that_is_said(caught.value)
    web.fault = lambda request: None
    web.over.set()
    with warnings.catch_warnings(action="ignore", category=StallWarning):
        assert len(list(dataset)) in (300, 3000)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("lacks", ["ranges", "sizes"])
def test_what_a_server_gives_only_whole_is_read_once(web, name, lacks):
    web.ranges, web.sizes = False, lacks != "sizes"
    dataset = bl.read(f"{web.url}/{name}", budget=SMALL).shuffle(seed=0)
    assert sorted(ids(dataset)) == sorted(ids(dataset)) == IDS
    if lacks == "ranges":  # without a size, fsspec also begins a download to look for one
        assert web.sent == (web.folder / name).stat().st_size
    assert in_a_fork(lambda: sorted(ids(dataset)) == IDS)


@pytest.mark.parametrize("when", ["asked", "always"])
def test_a_server_that_compresses_on_the_way_is_read(web, when):
    web.gzip = when
    for name in "a.jsonl", "a.parquet":
        assert ids(bl.read(f"{web.url}/{name}", budget=SMALL)) == IDS


def test_patterns_caches_and_archives_work_over_http(web, tmp_path):
    for number in range(3):
        saved(web.folder, f"d/{number:02}.txt", lines(3000 * number, 3000 * number + 3000))
    saved(web.folder, "d.zip", zipped({f"d/{path.name}": path.read_bytes() for path in (web.folder / "d").iterdir()}))
    options = {"filecache": {"cache_storage": str(tmp_path / "copies")}}
    for url in "d/*.txt", "d/{00..02}.txt?k=v", "d.zip?k=v", "d.zip/d/0*?k=v":
        assert ids(bl.read(f"{web.url}/{url}", budget=SMALL)) == list(range(9000))
    assert ids(bl.read(f"zip://d/*.txt::{web.url}/d.zip", budget=SMALL)) == list(range(9000))
    web.sent = 0
    for _ in range(2):
        dataset = bl.read(f"filecache::{web.url}/d/00.txt", storage_options=options, budget=SMALL)
        assert sorted(ids(dataset.shuffle(seed=0))) == list(range(3000))
    assert web.sent <= 2 * len(lines(0, 3000))  # fsspec begins one more download to see that the file exists
    assert ids(bl.read(f"simplecache::{web.url}/d/*.txt")) == list(range(9000))


def test_a_web_page_is_not_data_but_mislabelled_data_is(web):
    saved(web.folder, "d/a.txt", "1\n")
    for url in f"{web.url}/d/", f"{web.url}/d":
        with pytest.raises(ValueError, match=r"is a web page.*/d/\*"):
            bl.read_text(url)
    web.kind = "text/html"
    assert ids(bl.read(f"{web.url}/a.jsonl")) == IDS


def test_a_file_that_is_edited_to_the_same_size_is_told_by_its_date(web, tmp_path):
    path, url = saved(web.folder, "b.txt", "old\n" * 3000), f"{web.url}/b.txt"
    dataset = bl.read(url, budget=SMALL)
    assert set(bl.read(url).cache(tmp_path / "cache")) == {"old"}
    path.write_text("old\n" * 7 + "new\n" + "old\n" * 2992)
    os.utime(path, (1e9, 1e9))
    assert set(bl.read(url).cache(tmp_path / "cache")) == set(bl.read(url, budget=SMALL)) == {"old", "new"}
    with pytest.raises(OSError, match="b.txt has changed"):
        list(dataset)
    web.dates = False
    assert find(url, None)[0][0].version == ""


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl"])
def test_a_remote_dataset_works_in_a_fork_and_from_a_pickle(web, name):
    dataset = bl.read(f"{web.url}/{name}", budget=SMALL)
    assert in_a_fork(lambda: ids(dataset) == IDS)
    assert ids(pickle.loads(pickle.dumps(dataset))) == ids(dataset) == IDS


@pytest.mark.parametrize("protocol", ["tar", "zip"])
def test_an_archive_with_one_handle_gives_the_right_rows_to_many_threads_and_a_fork(tmp_path, protocol):
    def write(shift):
        members = {f"d/{number}.txt": lines(5000 * number + shift, 5000 * number + 5000) for number in range(8)}
        return saved(tmp_path, f"y.{protocol}", tar(members.items()) if protocol == "tar" else zipped(members))

    dataset = bl.read(f"{protocol}://d/*.txt::{write(0)}", budget=4 * SMALL)
    assert in_a_fork(lambda: ids(dataset) == list(range(40_000)))
    assert sorted(ids(dataset.shuffle(seed=0))) == list(range(40_000))
    write(1)
    with pytest.raises(OSError, match=f"y.{protocol} has changed"):
        list(dataset)


def test_ftp_gives_the_right_rows_and_outlasts_a_dropped_session(tmp_path):
    for number in range(4):
        saved(tmp_path, f"d/{number}.txt", lines(40_000 * number, 40_000 * number + 40_000))
    with ftp_server(tmp_path, "me", SECRET) as server:
        host = f"127.0.0.1:{server.address[1]}"
        dataset = bl.read(f"ftp://me:{SECRET}@{host}/d", budget=1 << 23)
        server.drop.set()
        eventually(lambda: not server.drop.is_set())
        assert ids(dataset) == list(range(160_000))
        assert in_a_fork(lambda: dataset[7] == "7")
        for password, name, error in (f"{SECRET}-not", "d", PermissionError), (SECRET, "none.txt", FileNotFoundError):
            with pytest.raises(error, match=f"ftp://{host}/{name}") as caught:
                bl.read(f"ftp://me:{password}@{host}/{name}")
            assert SECRET not in all_that_is_said(caught.value)
        os.utime(saved(tmp_path, "d/1.txt", lines(40_000, 80_000)[::-1]), (1e9, 1e9))
        with pytest.raises(OSError, match="1.txt has changed"):
            list(dataset)


@pytest.fixture
def cloud(request):
    """A file system in memory that answers as the source of a cloud's client does."""

    class Cloud(MemoryFileSystem):
        protocol, store, pseudo_dirs, cachable = "cloud", {}, [""], False
        listed = described = staticmethod(lambda content: {})
        refuses, find = None, fsspec.AbstractFileSystem.find

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("cloud://"))

        def _told(self, info, tell):
            info = {key: info[key] for key in ("name", "size", "type")}
            return info | (tell(self.store[info["name"]].getvalue()) if info["type"] == "file" else {})

        def ls(self, path, detail=True, **options):
            if path.endswith("locked"):
                raise Cloud.refuses
            return [self._told(info, self.listed) for info in super().ls(path, True)]

        def info(self, path, **options):
            return self._told(super().info(path), self.described)

    fsspec.register_implementation("cloud", Cloud, clobber=True)
    return Cloud


def test_an_etag_that_is_quoted_only_in_some_answers_is_one_version(cloud):
    cloud.listed = staticmethod(lambda content: {"etag": f"0x{content.hex()}"})
    cloud.described = staticmethod(lambda content: {"etag": f'"0x{content.hex()}"'})
    cloud().pipe_file("/d/a.txt", b"1\n")
    assert list(bl.read("cloud://d")) == ["1"]


def test_a_blob_id_is_a_version(cloud, tmp_path):
    cloud.listed = cloud.described = staticmethod(lambda content: {"blob_id": str(hash(content))})
    for word in "old", "new":
        cloud().pipe_file("/a.txt", b"same\n" * 7 + word.encode() + b"\nsame" * 90)
        assert word in list(bl.read("cloud://a.txt").cache(tmp_path / "cache"))


def test_an_object_that_is_decompressed_on_the_way_has_the_size_of_what_arrives(cloud):
    cloud.described = staticmethod(lambda content: {"size": 9, "contentEncoding": "gzip", "generation": "1"})
    cloud().pipe_file("/a.txt", lines(0, 3000))
    assert ids(bl.read("cloud://a.txt", budget=SMALL)) == list(range(3000))


@pytest.mark.parametrize(
    ("refusal", "error"),
    [
        (OSError(f"Forbidden: b/o\n{SECRET} lacks access"), PermissionError),
        (OSError(f"no route, {SECRET}"), ConnectionError),
    ],
)
def test_a_folder_that_cannot_be_listed_is_not_left_out(cloud, refusal, error):
    cloud.refuses = refusal
    for name in "a.txt", "locked/b.txt":
        cloud().pipe_file(f"/d/{name}", b"1\n")
    with pytest.raises(error, match="cloud://") as caught:
        bl.read("cloud://d", storage_options={"token": SECRET})
    assert SECRET not in all_that_is_said(caught.value)


def test_links_of_chained_urls_are_told_from_an_ipv6_address():
    assert servers.links_of("filecache::http://[::1]:80/a") == ("filecache::", "http://[::1]:80/a", "")
    assert servers.links_of("tar://a::simplecache::s3://b/c") == ("", "tar://a", "simplecache::s3://b/c")
