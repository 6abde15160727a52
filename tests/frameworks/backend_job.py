"""Checks of one Keras backend and its arrays. JAX and TensorFlow start threads that no other test should fork."""

import gc
import warnings

import keras
import numpy as np
import pytest

import batchloom as bl


def one(sample, **options):
    return next(iter(bl.DataLoader([sample], 1, **options)))


def check_arrays(to, kind):
    import ml_dtypes

    batch = one({"x": np.ones(2, np.float32), "half": np.ones(1, ml_dtypes.bfloat16), "text": "é", "n": 3}, to=to)
    assert all(isinstance(batch[key], kind) for key in ("x", "half", "n")) and "bfloat16" in str(batch["half"].dtype)
    assert batch["text"].tolist() == ["é"] and int(batch["n"][0]) == 3 and float(batch["half"][0, 0]) == 1
    with pytest.raises(TypeError, match=f"field 'when' to {to}.*datetime64"):
        one({"when": np.zeros(1, "M8[s]")}, to=to)
    with pytest.raises(ValueError, match="cannot use device='gpu:99'"):
        bl.DataLoader([1], to=to, device="gpu:99")
    assert isinstance(one(1, to=to, device="cpu"), kind)
    assert type(next(iter(bl.DataLoader([batch["x"]], to="numpy")))) is np.ndarray

    # Workers lend their shared memory, which must not be used again while an array of the framework refers to it.
    rows = bl.Dataset.range(32).map(lambda number: np.full(1 << 14, number, np.float32)).batch(2)
    with bl.DataLoader(rows.shuffle(), num_workers=1, to=to) as loader:
        kept = list(loader)
        gc.collect()
        list(loader), list(loader)
    assert sorted(float(row.mean()) for batch in kept for row in np.asarray(batch)) == list(range(32))


def check_jax():
    import jax

    check_arrays("jax", jax.Array)
    assert [str(field.dtype) for field in one((2**31 - 1, 0.1), to="jax")] == ["int32", "float32"]
    for value in 2**31, -(2**31) - 1, np.uint64(2**32), 1e300:
        with pytest.raises(ValueError, match=r"field 'id' to jax.*cannot hold.*JAX_ENABLE_X64"):
            one({"id": value}, to="jax")
    with jax.enable_x64():
        assert one(2**62, to="jax").tolist() == [2**62]
    devices = jax.devices("cpu")
    assert one(1, to="jax", device=devices[1]).devices() == one(1, to="jax", device="cpu:1").devices() == {devices[1]}
    rows = jax.NamedSharding(jax.sharding.Mesh(devices, "rows"), jax.P("rows"))
    batches = iter(bl.DataLoader(np.arange(5), 4, to="jax", device=rows))
    assert [shard.data.tolist() for shard in next(batches).addressable_shards] == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="last_batch"):
        next(batches)


def check_tensorflow():
    import tensorflow as tf

    check_arrays("tensorflow", tf.Tensor)
    assert one(2**62, to="tensorflow").numpy().tolist() == [2**62]


def check_torch():
    import torch

    check_arrays("torch", torch.Tensor)
    assert one(torch.ones(1, dtype=torch.bfloat16), to="numpy").dtype.name == "bfloat16"


class Log(keras.callbacks.Callback):
    """The targets that a model is trained on, by epoch."""

    def __init__(self):
        self.epochs, self.in_step = [], False

    def on_epoch_begin(self, epoch, logs=None):
        self.epochs.append([])

    def on_train_batch_begin(self, batch, logs=None):
        self.in_step = True

    def on_train_batch_end(self, batch, logs=None):
        self.in_step = False

    def loss(self, target, output):
        if self.in_step:
            self.epochs[-1] += keras.ops.convert_to_numpy(target).astype(int).ravel().tolist()
        return keras.ops.mean(output, axis=-1)


def first_values(log):
    """A model that gives the first value of each row, and that Keras builds by looking at a batch."""
    model = keras.Sequential(
        [keras.layers.Lambda(lambda rows: rows[:, :1]), keras.layers.Dense(1, kernel_initializer="ones")]
    )
    model.compile("sgd", log.loss, run_eagerly=True)
    return model


def fitted(data, **options):
    log = Log()
    first_values(log).fit(data, verbose=0, callbacks=[log], **options)
    return log.epochs


def check_keras():
    samples = bl.Dataset.range(10).map(lambda number: (np.full(1 + number // 3, number, "f"), number))
    plans = [
        samples.shuffle().padded_batch(3),
        samples.filter(lambda _, number: number != 4).shuffle().padded_batch(3),
        samples.bucket_batch(1, boundaries=[2, 4]),
        bl.Dataset.from_generator(lambda: iter(samples)).padded_batch(4),
    ]
    for plan in plans:
        loader = bl.DataLoader(plan, seed=0)
        expected = [[number for _, numbers in loader for number in numbers.tolist()] for _ in range(3)]
        assert fitted(bl.DataLoader(plan, seed=0).as_keras(), epochs=3) == expected

    ordered = bl.DataLoader(samples.padded_batch(2))
    assert (
        fitted(ordered.as_keras(), epochs=2, validation_data=bl.DataLoader(plans[0]).as_keras()) == [[*range(10)]] * 2
    )
    endless = bl.DataLoader(samples.repeat().padded_batch(2)).as_keras()
    assert fitted(endless, epochs=2, steps_per_epoch=3) == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 0, 1]]
    assert fitted(ordered.as_keras(steps=2), epochs=2)[1] == [4, 5, 6, 7]

    assert fitted(bl.DataLoader(samples.padded_batch(4, last_batch="pad")).as_keras()) == [[*range(10), 8, 9]]

    model, data = first_values(Log()), ordered.as_keras()
    model.evaluate(data, steps=2, verbose=0)
    assert model.predict(data, verbose=0).ravel().tolist() == list(range(10))
    with pytest.raises(ValueError, match="no batches"):
        bl.DataLoader(samples.take(0).batch(2)).as_keras()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "`shuffle=True` was passed")
    warnings.filterwarnings("error", "Your input ran out of data")
    {"jax": check_jax, "tensorflow": check_tensorflow, "torch": check_torch}[keras.backend.backend()]()
    check_keras()
