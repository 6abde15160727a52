"""A JAX model on bucketed batches. Every batch of a bucket has one shape, so the step compiles once for each."""

import jax
import jax.numpy as jnp
import numpy as np

import batchloom as bl

BOUNDARIES = [8, 16, 32, 64]

rng = np.random.default_rng(0)
labels = rng.integers(0, 2, 2000)
tokens = [rng.integers(1, 11, rng.integers(2, 65)) + 5 * label for label in labels]

samples = bl.Dataset.from_tensor_slices({"tokens": tokens, "label": labels})
batches = samples.shuffle().bucket_batch(32, boundaries=BOUNDARIES, pad=bl.Pad(mask="mask"), last_batch="pad")
loader = bl.DataLoader(batches, seed=0, to="jax")


def loss_of(weights, batch):
    logits = jnp.mean(weights[batch["tokens"]], axis=1, where=batch["mask"])
    return jnp.mean(jax.nn.softplus(logits * (1 - 2 * batch["label"])), where=batch["valid"])


compiled = []


@jax.jit
def step(weights, batch):
    compiled.append(batch["tokens"].shape)  # Python runs only while JAX compiles
    loss, gradient = jax.value_and_grad(loss_of)(weights, batch)
    return weights - 5 * gradient, loss


weights, losses = jnp.zeros(16), []
for epoch in range(3):
    seen = []
    for batch in loader:
        weights, loss = step(weights, batch)
        seen.append(loss)
    losses.append(np.mean(seen))
    print(f"epoch {epoch}: loss {losses[-1]:.4f}")
print("compiled for", sorted(compiled))
assert sorted(compiled) == [(32, width) for width in BOUNDARIES]
assert losses[-1] < losses[0] / 2
