import batchloom as bl


def test_a_split_has_the_same_members_under_any_budget(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(20_000)))
    whole, paged = (bl.read(path, budget=budget).split([0.9, 0.1])[1] for budget in (1 << 30, 1 << 16))
    assert [row["n"] for row in paged] == sorted(row["n"] for row in whole)
