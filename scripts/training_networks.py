"""Two small networks, each written in PyTorch and in Headrace, with a step of Adam for both."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import headrace
import numpy as np
import torch
from headrace import ops
from numpy.typing import NDArray
from torch import nn

RATE = 1e-3
WORDS, LENGTH, WIDTH, HEADS, LAYERS = 256, 32, 128, 4, 2

Batch = tuple[NDArray[Any], NDArray[Any]]
Step = Callable[[Batch], float]
Weights = dict[str, headrace.Value]


def linear(x: headrace.Value, weights: Weights, name: str) -> headrace.Value:
    return x @ ops.transpose(weights[f"{name}.weight"]) + weights[f"{name}.bias"]


class Convolutional(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, 16, 3, padding=1)
        self.second = nn.Conv2d(16, 32, 3, padding=1)
        self.third = nn.Conv2d(32, 64, 3, stride=2, padding=1)
        self.last = nn.Linear(64 * 3 * 3, 10)

    def forward(self, x: Any) -> Any:
        x = nn.functional.max_pool2d(self.first(x).relu(), 2)
        x = self.third(self.second(x).relu()).relu()
        return self.last(nn.functional.avg_pool2d(x, 3, 2).flatten(1))


def convolutional(x: headrace.Value, weights: Weights) -> headrace.Value:
    def layer(x: headrace.Value, name: str, stride: int = 1) -> headrace.Value:
        filters, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return ops.relu(ops.convolution(x, filters, bias, strides=[stride] * 2, padding=[1, 1]))

    x = layer(layer(ops.max_pool(layer(x, "first"), [2, 2]), "second"), "third", 2)
    return linear(ops.flatten(ops.average_pool(x, [3, 3], strides=[2, 2])), weights, "last")


def images(seed: int) -> Batch:
    """Noise around one pattern for each class, so that there is something to learn."""
    patterns = np.random.default_rng(0).standard_normal((10, 1, 28, 28), np.float32)
    generator = np.random.default_rng(seed + 1)
    labels = generator.integers(0, 10, 64)
    return patterns[labels] + generator.standard_normal((64, 1, 28, 28), np.float32), labels


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before, self.between = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.project, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Any) -> Any:
        parts = self.project(self.before(x)).reshape(-1, LENGTH, 3, HEADS, WIDTH // HEADS)
        q, k, v = parts.permute(2, 0, 3, 1, 4).unbind(0)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(mixed.transpose(1, 2).reshape(-1, LENGTH, WIDTH))
        return x + self.narrow(nn.functional.gelu(self.widen(self.between(x))))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.after, self.last = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: Any) -> Any:
        return self.last(self.after(self.blocks(self.words(tokens) + self.places)))


def transformer(tokens: headrace.Value, weights: Weights) -> headrace.Value:
    def norm(x: headrace.Value, name: str) -> headrace.Value:
        return ops.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    causal = tokens.graph.constant(np.triu(np.full((LENGTH, LENGTH), -np.inf, np.float32), 1))
    x = ops.gather(weights["words.weight"], tokens) + weights["places"]
    for name in (f"blocks.{index}" for index in range(LAYERS)):
        parts = linear(norm(x, f"{name}.before"), weights, f"{name}.project")
        parts = ops.reshape(parts, [-1, LENGTH, 3 * HEADS, WIDTH // HEADS])
        q, k, v = (
            ops.transpose(ops.slice(parts, 2, first, first + HEADS), [0, 2, 1, 3])
            for first in range(0, 3 * HEADS, HEADS)
        )
        mixed = ops.transpose(ops.attention(q, k, v, causal), [0, 2, 1, 3])
        x = x + linear(ops.reshape(mixed, [-1, LENGTH, WIDTH]), weights, f"{name}.mix")
        wide = linear(norm(x, f"{name}.between"), weights, f"{name}.widen")
        x = x + linear(ops.gelu(wide), weights, f"{name}.narrow")
    return linear(norm(x, "after"), weights, "last")


def sequences(seed: int) -> Batch:
    """Each token is the one before plus 1, 2 or 3."""
    steps = np.random.default_rng(seed).integers(1, 4, (16, LENGTH + 1))
    tokens = (np.cumsum(steps, 1) + 16 * np.arange(16)[:, None]) % WORDS
    return tokens[:, :-1].copy(), tokens[:, 1:].copy()


def headrace_step(scores: headrace.Value, context: headrace.Context) -> Step:
    graph = scores.graph
    labels = ops.unsqueeze(graph.placeholder("labels", np.int64), [-1])
    loss = (-ops.mean(ops.gather_elements(ops.log_softmax(scores), labels, -1))).named("loss")
    weights = graph.variables
    updates = headrace.adam(weights, headrace.gradients(loss, weights), RATE)
    step = graph.compile(context, [loss], updates)
    return lambda batch: float(step.run({"x": batch[0], "labels": batch[1]})["loss"])


@dataclass(frozen=True)
class Network:
    """Each of its steps starts from the same weights, and gives the loss before its update."""

    name: str
    module: Callable[[], Any]
    build: Callable[[headrace.Value, Weights], headrace.Value]
    batch: Callable[[int], Batch]

    def fresh_module(self) -> Any:
        torch.manual_seed(0)
        return self.module()

    def in_pytorch(self) -> Step:
        module = self.fresh_module()
        optimiser = torch.optim.Adam(module.parameters(), RATE, fused=True)

        def step(batch: Batch) -> float:
            x, labels = map(torch.from_numpy, batch)
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(module(x).flatten(0, -2), labels.flatten())
            loss.backward()
            optimiser.step()
            return float(loss.item())

        return step

    def in_headrace(self, context: headrace.Context) -> Step:
        graph, example = headrace.Graph(), self.batch(0)[0]
        initial = self.fresh_module().state_dict()
        weights = {name: graph.variable(name, each.numpy()) for name, each in initial.items()}
        x = graph.placeholder("x", example.dtype, ["batch", *example.shape[1:]])
        return headrace_step(self.build(x, weights), context)

    def from_onnx(self, context: headrace.Context) -> Step:
        """Exported without folding or merging, so that each weight stays one of its own."""
        file = io.BytesIO()
        torch.onnx.export(
            self.fresh_module(),
            (torch.from_numpy(self.batch(0)[0]),),
            file,
            input_names=["x"],
            output_names=["scores"],
            dynamic_axes={"x": {0: "batch"}},
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.TRAINING,
            dynamo=False,
        )
        graph = headrace.load_onnx(file.getvalue(), variables=True)
        return headrace_step(graph.value("scores"), context)


NETWORKS = [
    Network("convolutional", Convolutional, convolutional, images),
    Network("transformer", Transformer, transformer, sequences),
]
