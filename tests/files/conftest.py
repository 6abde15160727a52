import pytest

from batchloom.files.remote import retries


@pytest.fixture(autouse=True)
def saved_indexes(tmp_path_factory, monkeypatch):
    """A cache folder of the test's own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BATCHLOOM_CACHE", str(folder))
    return folder / "indexes"


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", [pause / 1000 for pause in retries.PAUSES])
