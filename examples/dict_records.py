"""Dicts from a generator, with or without dtypes and shapes, and from a list."""

import numpy as np

import batchloom as bl


def monsters():
    for level in range(1, 7):
        yield {"hp": [300 * level, 1500], "power": [10 * level, 60]}


typed = bl.Dataset.from_generator(monsters, {"hp": np.float32, "power": np.float32}, {"hp": (2,), "power": (2,)})
for batch in typed.shuffle(4).batch(2):
    assert (batch["hp"].shape, batch["power"].dtype) == ((2, 2), np.float32)
    print(batch)

assert next(iter(bl.Dataset.from_generator(monsters).batch(2)))["hp"].tolist() == [[300, 1500], [600, 1500]]

records = [{"name": "スライム", "hp": [3, 9]}, {"name": "Дракон", "hp": [900, 4000]}]
(batch,) = bl.Dataset.from_sequence(records).batch(2)
assert batch["name"].tolist() == ["スライム", "Дракон"]
