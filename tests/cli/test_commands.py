"""The installed command, on real files."""

import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import batchloom as bl
from tests.files.servers import web_server

COMMAND = Path(sys.executable).with_name("batchloom")
HOSTILE = "<img src=x onerror=alert(1)>[red]\x1b[2J"


def run(*arguments, status=0):
    result = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def table(tmp_path):
    rows = [
        {"ids": [1] * (1 + n * n % 97), "label": HOSTILE if n % 4 else "b", "score": None if n < 5 else 0.5}
        for n in range(1200)
    ]
    (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def photos(tmp_path):
    for number, label in enumerate(["cat", "cat", "<b>dog"]):
        (folder := tmp_path / "photos" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((20 + number, 30, 3), 200, np.uint8)).save(folder / f"{number}.png")
    return tmp_path / "photos"


def test_inspect_reports_fields_classes_lengths_and_code_that_runs(table):
    report = json.loads(run("inspect", table, "--json"))
    ids, label, score = report["fields"]
    assert (report["samples"], report["drawn"]) == (1200, "all")
    assert (ids["shape"], sum(count for *_, count in ids["lengths"]["bins"])) == ([[1, 97]], 1200)
    assert (label["classes"], score["missing"]) == ({HOSTILE: 900, "b": 300}, 5)
    assert report["batching"]["ways"][-1]["name"] == "plain"
    for way in report["batching"]["ways"]:
        ids = [batch["ids"] for batch in eval(way["code"], {"bl": bl})]
        padding = 1 - sum(map(np.count_nonzero, ids)) / sum(each.size for each in ids)
        assert padding == pytest.approx(way["padding"], abs=0.03)
    assert json.loads(run("inspect", table, "--json", "--limit", 7))["inspected"] == 7


def test_users_text_stays_text_in_the_terminal(table):
    output = run("inspect", table)
    assert "[red]\\x1b[2J" in output
    assert "\x1b" not in output


def test_check_lists_each_bad_line_and_file(table, photos):
    assert run("check", table) == "1,200 good, 0 bad.\n"
    lines = table.read_text().splitlines()
    lines[2] = lines[700] = '{"ids": [1,'
    table.write_text("\n".join(lines))
    report = json.loads(run("check", table, "--json", status=1))
    assert (report["good"], len(report["bad"])) == (1198, 2)
    assert "line 701" in str(report["bad"][1])
    (photos / "cat" / "empty.jpg").touch()
    output = run("check", photos, status=1)
    assert "empty.jpg" in output
    assert output.endswith("3 good, 1 bad.\n")


@pytest.mark.parametrize("command", ["inspect", "check"])
def test_a_mistake_is_one_message(command, tmp_path, table):
    assert "absent.csv" in run(command, tmp_path / "absent.csv", status=2)
    assert "xml" in run(command, table, "--format", "xml", status=2)


def test_version_and_help():
    assert run("--version") == f"batchloom {bl.__version__}\n"
    assert "inspect" in run("--help")


def test_progress_shows_on_a_terminal_only(table):
    program = "from batchloom.blocks import progress; progress.DELAY = 0; from batchloom.cli.main import app; app()"
    command, (ours, theirs) = [sys.executable, "-c", program, "check", table], pty.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True, env={**os.environ, "TERM": "xterm"})
    assert b"Checking" in os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    assert subprocess.run(command, capture_output=True).stderr == b""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(table, photos, tmp_path):
    from playwright.sync_api import sync_playwright

    run("inspect", table, "--html", tmp_path / "table.html")
    run("inspect", photos, "--html", tmp_path / "photos.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "table.html").as_uri())
        assert "<img src=x onerror=alert(1)>" in page.inner_text("body")
        assert page.locator("img").count() == 0
        widths = page.locator("section:has-text('2 classes') .bar").evaluate_all("bars => bars.map(b => b.offsetWidth)")
        assert widths[0] / widths[1] == pytest.approx(3, abs=0.1)
        page.goto((tmp_path / "photos.html").as_uri())
        assert page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)") == [30] * 3
        assert "<b>dog 30×22" in page.inner_text(".grid")
        assert all(url.startswith(("file:", "data:")) for url in requests)


def test_check_decodes_the_images_inside_a_table(photos, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet

    whole = (photos / "cat" / "0.png").read_bytes()
    images = [{"bytes": data, "path": "a"} for data in (whole, whole[:50], whole)]
    pa.parquet.write_table(pa.table({"image": images}), tmp_path / "images.parquet")
    output = run("check", tmp_path / "images.parquet", status=1)
    assert "row 2" in output
    assert output.endswith("2 good, 1 bad.\n")


def test_a_root_of_splits_is_checked_whole(photos, tmp_path):
    for split in "train", "val":
        shutil.copytree(photos, tmp_path / "root" / split)
    assert run("check", tmp_path / "root") == "6 good, 0 bad.\n"


def test_the_secret_of_a_url_is_not_shown(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"ids": [1, 2]}\n{"ids": [3]}\n')
    with web_server(tmp_path) as server:
        url = f"{server.url}/a.jsonl?sig=hush"
        said = [run("inspect", url, "--html", tmp_path / "a.html"), run("check", url, "--json")]
    assert all("a.jsonl" in text and "hush" not in text for text in [*said, (tmp_path / "a.html").read_text()])


def test_the_advice_of_an_error_can_be_given_as_options(tmp_path):
    (path := tmp_path / "a.tsv").write_text('Notes\n"Hi"\t1\nbye\t2\n')
    options = ["-o", "skip_rows=1", "-o", "names=[text, 'n']", "-o", r"sep=\t"]
    assert "quote=None" in run("check", path, *options, status=2)
    assert "2 good, 0 bad" in run("check", path, *options, "--option", "quote=None")
    assert "takes NAME=VALUE" in run("inspect", path, "-o", "quote", status=2)
