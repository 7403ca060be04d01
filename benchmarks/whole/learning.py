"""These programs cluster points, and train and run small networks."""

import itertools

import numpy as np


def k_means(points: np.ndarray, k: int, max_iter: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Cluster points by Lloyd's algorithm until the centres stop moving."""
    rng = np.random.default_rng(2)
    centres = points[rng.choice(len(points), k, replace=False)]
    for _ in range(max_iter):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        moved = centres.copy()
        for j in range(k):
            members = points[labels == j]
            if len(members) > 0:
                moved[j] = members.mean(axis=0)
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, labels, distances.min(axis=1).sum()


def _softmax(logits: np.ndarray) -> np.ndarray:
    e = np.exp(logits - logits.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


class Perceptron:
    """A perceptron classifies rows through tanh layers and learns with momentum."""

    def __init__(self, sizes: list[int], rng: np.random.Generator) -> None:
        self.weights = [rng.normal(0, m**-0.5, (m, n)) for m, n in itertools.pairwise(sizes)]
        self.biases = [np.zeros(n) for n in sizes[1:]]
        self.momenta = [np.zeros_like(w) for w in self.weights]
        self.inputs: list[np.ndarray] = []

    def forward(self, x: np.ndarray) -> np.ndarray:
        """Return the probability of each class, and keep every layer's input."""
        self.inputs = [x]
        for w, b in zip(self.weights[:-1], self.biases[:-1], strict=True):
            self.inputs.append(np.tanh(self.inputs[-1] @ w + b))
        return _softmax(self.inputs[-1] @ self.weights[-1] + self.biases[-1])

    def learn(self, x: np.ndarray, labels: np.ndarray, rate: float) -> float:
        """Take one step down the gradient, and return the loss before it."""
        rows = np.arange(len(x))
        delta = self.forward(x)
        loss = -np.log(delta[rows, labels]).mean()
        delta[rows, labels] -= 1
        delta /= len(x)
        for layer in reversed(range(len(self.weights))):
            below = self.inputs[layer]
            self.momenta[layer] = 0.9 * self.momenta[layer] + below.T @ delta
            self.biases[layer] -= rate * delta.sum(axis=0)
            if layer > 0:
                delta = (delta @ self.weights[layer].T) * (1 - below**2)
            self.weights[layer] -= rate * self.momenta[layer]
        return float(loss)


def train_classifier(
    x: np.ndarray, labels: np.ndarray, classes: int, epochs: int, batch: int
) -> dict[str, object]:
    """Train a perceptron with two hidden layers on shuffled batches."""
    rng = np.random.default_rng(7)
    model = Perceptron([x.shape[1], 128, 64, classes], rng)
    losses = []
    for _ in range(epochs):
        order = rng.permutation(len(x))
        for start in range(0, len(x), batch):
            chosen = order[start : start + batch]
            losses.append(model.learn(x[chosen], labels[chosen], rate=0.01))
    return {"weights": model.weights, "loss": np.array(losses), "predicted": model.forward(x)}


def _convolve(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    size = kernel.shape[0]
    count, height, width, _ = x.shape
    out = np.empty((count, height - size + 1, width - size + 1, kernel.shape[3]), dtype=x.dtype)
    for i in range(out.shape[1]):
        for j in range(out.shape[2]):
            out[:, i, j] = np.tensordot(x[:, i : i + size, j : j + size], kernel, axes=3)
    return out


def _max_pool(x: np.ndarray) -> np.ndarray:
    count, height, width, channels = x.shape
    out = np.zeros((count, height // 2, width // 2, channels), dtype=x.dtype)
    for i in range(height // 2):
        for j in range(width // 2):
            out[:, i, j] = x[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2].max(axis=(1, 2))
    return out


def convolutional_network(
    images: np.ndarray, first: np.ndarray, second: np.ndarray, dense: np.ndarray
) -> np.ndarray:
    """Classify images in single precision with layers that loop over their pixels."""
    x = np.asarray(images, dtype=np.float32) / 255 - 0.5
    for kernel in (first, second):
        x = _max_pool(np.maximum(_convolve(x, kernel), 0))
    return _softmax(x.reshape(len(x), -1) @ dense)
