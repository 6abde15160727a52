"""A Keras classifier, on whichever backend KERAS_BACKEND names."""

import keras
import numpy as np

import batchloom as bl

rng = np.random.default_rng(0)
labels = rng.integers(0, 3, 1500)
points = (rng.normal(size=(1500, 8)) + 3 * np.eye(3, 8)[labels]).astype(np.float32)

train, valid = bl.ArrayDataset(points, labels).split([0.8, 0.2], stratify=1)
train_loader = bl.DataLoader(train, batch_size=32, shuffle=True, seed=0)
valid_loader = bl.DataLoader(valid, batch_size=100)

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Dense(16, "relu"), keras.layers.Dense(3, "softmax")])
model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = model.fit(
    train_loader.as_keras(), validation_data=valid_loader.as_keras(), epochs=4, shuffle=False, verbose=2
).history
assert history["loss"][-1] < history["loss"][0] / 2
assert history["val_accuracy"][-1] > 0.9
