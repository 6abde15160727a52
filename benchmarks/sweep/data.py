"""The shapes of data. Every environment makes the same."""

import numpy as np


def table(size):
    rng = np.random.default_rng(0)
    return {"x": rng.random((size, 4), np.float32), "y": rng.integers(0, 10, size)}


def strings(size):
    texts = np.array([f"sample number {n} " * (1 + n % 5) for n in range(1000)], object)
    return {"text": texts[np.arange(size) % 1000], "y": np.arange(size)}


def nested(size):
    one = table(size)
    return {"inputs": {"left": one["x"], "right": {"mask": one["y"] > 4, "x": one["x"].astype("f2")}}, "y": one["y"]}


def wide(size):
    column = np.random.default_rng(0).random(size, np.float32)
    return {f"c{number:03}": column + number for number in range(200)}


def ragged(size, tail=()):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 40, size)
    return {"ids": np.split(rng.integers(1, 999, (lengths.sum(), *tail), np.int32), lengths.cumsum()[:-1])}


def frames(size):
    return ragged(size, (8,))


def uneven(size):
    shapes = np.random.default_rng(0).integers(1, 12, (size, 2)).tolist()
    return {"grid": [np.ones(shape, np.float32) for shape in shapes]}


def records(size):
    return [{"x": [n / 2, 1.5, 2.5], "y": n % 10, "name": f"n{n % 100}"} for n in range(size)]


def mapped(function, tree):
    return {key: mapped(function, value) for key, value in tree.items()} if isinstance(tree, dict) else function(tree)


def leaves(tree):
    if isinstance(tree, dict | tuple) or (isinstance(tree, list) and not isinstance(tree[0], str)):
        return [leaf for part in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(part)]
    return [tree]


class Rows:
    """A user's dataset over a tree of columns. It takes an index or a list of them."""

    def __init__(self, tree):
        self.tree, self.size = tree, len(next(iter(tree.values())) if "y" not in tree else tree["y"])

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return mapped(lambda column: column[index], self.tree)
