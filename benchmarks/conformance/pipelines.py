"""Random chains of `batch`, `padded_batch`, `repeat` and `take`, in batchloom and in tf.data."""

import numpy as np

ENVIRONMENT = "tensorflow"
PADS = (0, -1)


def draw(rng):
    def repeats():
        options = [], [], [["repeat", rng.randint(0, 3)]], [["repeat", None], ["take", rng.randint(0, 40)]]
        return rng.choice(options)

    size, padded = rng.randint(0, 24), rng.random() < 0.4
    batch = ["padded_batch" if padded else "batch", rng.randint(1, 9), rng.random() < 0.5]
    return {
        "size": size,
        "lengths": [rng.randint(0, 6) for _ in range(size)] if padded else None,
        "steps": [*repeats(), *([batch] if padded or rng.random() < 0.9 else []), *repeats()],
    }


def _dense(case):
    size = case["size"]
    return np.arange(size), np.arange(size * 2, dtype=np.float32).reshape(size, 2)


def _uneven(case):
    return [(np.arange(n) + i + 1, np.full((n // 2, 2), i, np.int32)) for i, n in enumerate(case["lengths"])]


def _run(dataset, case, batch):
    for name, *arguments in case["steps"]:
        method = getattr(dataset, name)
        dataset = batch(method, name == "padded_batch", *arguments) if "batch" in name else method(*arguments)
    elements = ([np.asarray(field) for field in element] for element in dataset.as_numpy_iterator())
    return [[[str(field.dtype), field.shape, field.tolist()] for field in element] for element in elements]


def ours(case):
    import batchloom as bl

    def batch(method, padded, size, drop):
        return method(size, last_batch="discard" if drop else "keep", **({"pad": PADS} if padded else {}))

    if case["lengths"] is None:
        return _run(bl.Dataset.from_tensor_slices(_dense(case)), case, batch)
    return _run(bl.Dataset.from_sequence(_uneven(case)), case, batch)


def reference(case):
    import tensorflow as tf

    def batch(method, padded, size, drop):
        pads = np.int64(PADS[0]), np.int32(PADS[1])
        return method(size, drop_remainder=drop, **({"padding_values": pads} if padded else {}))

    if case["lengths"] is None:
        return _run(tf.data.Dataset.from_tensor_slices(_dense(case)), case, batch)
    signature = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, 2], tf.int32)
    return _run(tf.data.Dataset.from_generator(lambda: _uneven(case), output_signature=signature), case, batch)
