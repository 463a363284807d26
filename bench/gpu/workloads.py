"""The models that are timed on a GPU. Their weights are seeded, so nothing is downloaded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS = 384, 12


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.widen, self.narrow = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.first_norm, self.second_norm = (nn.LayerNorm(WIDTH, eps=1e-12) for _ in range(2))

    def forward(self, x: Any, mask: Any) -> Any:
        q, k, v = (
            layer(x).view(*x.shape[:2], HEADS, -1).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        x = self.first_norm(self.mix(mixed) + x)
        return self.second_norm(self.narrow(functional.gelu(self.widen(x))) + x)


class MiniLm(nn.Module):
    """The layers of all-MiniLM-L6-v2, without the Python overhead of a model library."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.words, self.places, self.kinds = (nn.Embedding(n, WIDTH) for n in (30522, 512, 2))
        self.norm = nn.LayerNorm(WIDTH, eps=1e-12)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(layers))

    def forward(self, tokens: Any, kept: Any, kinds: Any) -> Any:
        places = self.places.weight[: tokens.shape[1]]
        x = self.norm(self.words(tokens) + self.kinds(kinds) + places)
        mask = (1 - kept[:, None, None, :].to(x.dtype)) * -1e4
        for layer in self.layers:
            x = layer(x, mask)
        return x


class Chain(nn.Module):
    """A dozen elementwise operators."""

    def forward(self, x: Any) -> Any:
        gate = torch.sigmoid(x * 1.5 + 0.25)
        wave = torch.tanh(x - 0.5) * gate
        return torch.relu(wave + torch.exp(-(x * x))) * 0.5


Example = tuple[Any, tuple[Any, ...]]


def minilm(batch: int, length: int, layers: int = 6) -> Example:
    tokens = torch.randint(1000, 30000, (batch, length))
    kept = torch.ones_like(tokens)
    kept[:, length - length // 8 :] = 0
    return MiniLm(layers), (tokens, kept, torch.zeros_like(tokens))


def classifier(name: str, batch: int) -> Example:
    import torchvision

    module = torchvision.models.get_model(name)
    # With untouched batch statistics the activations fade to nothing, and any runtime would agree.
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(torch.randn(4, 3, 224, 224))
    return module, (torch.randn(batch, 3, 224, 224),)


def chain(side: int) -> Example:
    return Chain(), (torch.randn(side, side),)


@dataclass(frozen=True)
class Workload:
    model: str
    make: Callable[[], Example]
    precision: str = "f32"  # Or TF32, which both sides are asked for, or f16, the file's type.
    streams_memory: bool = False  # Whether to compare it with a copy of its input, too.

    @property
    def name(self) -> str:
        return f"{self.model}, {self.precision}"


MODELS = {
    "MiniLM 1x128": partial(minilm, 1, 128),
    "MiniLM 32x128": partial(minilm, 32, 128),
    "ResNet-18, batch 1": partial(classifier, "resnet18", 1),
    "ResNet-18, batch 32": partial(classifier, "resnet18", 32),
    "MobileNetV2, batch 1": partial(classifier, "mobilenet_v2", 1),
    "MobileNetV2, batch 32": partial(classifier, "mobilenet_v2", 32),
}

WORKLOADS = [
    *(Workload(*model, precision) for precision in ("f32", "f16") for model in MODELS.items()),
    *(Workload(*model, "TF32") for model in MODELS.items() if model[0].startswith("MiniLM")),
    Workload("Elementwise chain, 4096x4096", partial(chain, 4096), streams_memory=True),
]

# Small enough for a device that is a processor.
REHEARSAL = [
    Workload("One layer of MiniLM, 1x8", partial(minilm, 1, 8, 1)),
    Workload("One layer of MiniLM, 1x8", partial(minilm, 1, 8, 1), "f16"),
    Workload("Elementwise chain, 64x64", partial(chain, 64)),
]
