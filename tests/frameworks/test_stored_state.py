import json

from batchloom.torch import DataLoader
from tests.checks import ROOT, plain


def test_a_stored_state_of_the_drop_in_resumes():
    stored = json.loads((ROOT / "tests" / "golden" / "torch-state-1.json").read_text())
    loader = DataLoader(range(20), 4, shuffle=True)
    loader.load_state_dict(stored["state"])
    assert plain(list(loader)) == stored["rest"]
