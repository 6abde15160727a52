import pytest


@pytest.fixture(autouse=True)
def saved_indexes(tmp_path_factory, monkeypatch):
    """A cache folder of the test's own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BATCHLOOM_CACHE", str(folder))
    return folder / "indexes"
