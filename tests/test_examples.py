"""The programs under examples/, the code in the manual, and the demo."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.checks import ROOT

PAGES = [ROOT / "README.md", *sorted(set((ROOT / "docs").glob("*.md")))]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_example(example, tmp_path):
    assert run(sys.executable, example, cwd=tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda path: path.name
)
def test_the_python_blocks_of_a_page_run_as_one_program(page, tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    (tmp_path / "page.py").write_text(f"import sys; sys.path.append({str(ROOT)!r})\n" + "\n".join(blocks))
    (tmp_path / "reviews.csv").write_text("text,label\n" + "fine,good\nnot so fine,bad\n" * 20)  # the README's data
    for name in "cat", "dog":
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (64, 48)).save(tmp_path / "photos" / name / "1.jpg")
    run(sys.executable, "page.py", cwd=tmp_path)


def test_the_demo_shows_a_batch_its_padding_and_a_rate(tmp_path):
    output = run(Path(sys.executable).with_name("batchloom"), "demo", cwd=tmp_path)
    assert re.search(r"shape \(64, \d+\)", output)
    padded, bucketed = map(int, re.findall(r"(\d+)% +[\d,]+", output))
    assert bucketed < padded


def test_the_api_reference_is_that_of_the_source():
    made = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
    assert made["PAGE"].read_text("utf-8") == made["page"](), "run python docs/make_api.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
