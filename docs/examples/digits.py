"""Data-parallel training of a small network on scikit-learn's handwritten digits.

    collectives run -n 4 docs/examples/digits.py

Each rank finds the gradient on its share of a batch. One all_reduce averages them, so all take the same step.
It needs scikit-learn, which is the extra `demo`.
The data is the UCI set "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

import numpy as np
from sklearn.datasets import load_digits

import collectives

EPOCHS, BATCH, HIDDEN, LEARNING_RATE = 30, 64, 64, 0.5


def forward(weights, images):
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    return hidden, hidden @ weights["w2"] + weights["b2"]


def gradients(weights, images, labels):
    """Of the mean cross-entropy."""
    hidden, scores = forward(weights, images)
    errors = np.exp(scores - scores.max(axis=1, keepdims=True))
    errors /= errors.sum(axis=1, keepdims=True)
    errors[np.arange(len(labels)), labels] -= 1
    errors /= len(labels)
    hidden_errors = errors @ weights["w2"].T * (hidden > 0)
    return {"w1": images.T @ hidden_errors, "b1": hidden_errors.sum(0), "w2": hidden.T @ errors, "b2": errors.sum(0)}


world = collectives.init()
images, labels = load_digits(return_X_y=True)
images = images / 16
random = np.random.default_rng(0)  # the same on every rank, so all agree on the batches
test, train = np.split(random.permutation(len(images)), [360])

own = np.random.default_rng(world.rank)
weights = {
    "w1": own.normal(0, 0.15, (64, HIDDEN)),
    "b1": np.zeros(HIDDEN),
    "w2": own.normal(0, 0.15, (HIDDEN, 10)),
    "b2": np.zeros(10),
}
weights = world.broadcast_many(weights)

for _ in range(EPOCHS):
    for batch in np.array_split(random.permutation(train), len(train) // BATCH):
        mine = batch[world.rank :: world.size]
        step = world.all_reduce_many(gradients(weights, images[mine], labels[mine]), "mean")
        weights = {name: weights[name] - LEARNING_RATE * step[name] for name in weights}

accuracy = np.mean(forward(weights, images[test])[1].argmax(axis=1) == labels[test])
copies = world.all_gather(np.concatenate([array.ravel() for array in weights.values()])[None])
identical = bool((copies == copies[0]).all())
if world.rank == 0:
    print(f"digits on {world.size} ranks, transport {world.transport}: test accuracy {accuracy:.1%}")
    print(f"every rank ends with identical weights: {identical}")
assert accuracy >= 0.95 and identical
