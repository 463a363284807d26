"""Fetches or exports the public models that the accuracy check and the benchmark use.

They go into a cache outside the repository. Run this file to fill it ahead of time.
"""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

TEXT_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
EXPORTERS = ["torchscript", "dynamo"]


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "headrace"
    return Path(os.environ.get("HEADRACE_CACHE_DIR", default)) / "models"


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """An empty folder that takes the given one's place, unless an exception is raised."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staged = Path(scratch) / folder.name
        staged.mkdir()
        yield staged
        staged.rename(folder)


def text_feeds(batch: int, length: int, padded: bool = False) -> Feeds:
    """Seeded tokens. With `padded`, each row is shorter than the one before."""
    tokens = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    kept = [
        length - (row + 1) * length // (batch + 2) if padded else length for row in range(batch)
    ]
    mask = (np.arange(length) < np.array(kept)[:, None]).astype(np.int64)
    return dict(zip(TEXT_INPUTS, [tokens * mask, mask, np.zeros_like(mask)], strict=True))


def image_feeds(batch: int, height: int = 224, width: int = 224) -> Feeds:
    generator = np.random.default_rng(batch)
    return {"image": generator.standard_normal((batch, 3, height, width), dtype=np.float32)}


def export(
    module: Any, feeds: Feeds, output: str, axes: dict[int, str], exporter: str, path: Path
) -> None:
    import torch

    options: dict[str, Any] = {"dynamic_axes": dict.fromkeys(feeds, axes), "opset_version": 17}
    if exporter == "dynamo":
        options = {"dynamic_shapes": [axes] * len(feeds)}
    torch.onnx.export(
        module.eval(),
        tuple(torch.from_numpy(array) for array in feeds.values()),
        path,
        input_names=list(feeds),
        output_names=[output],
        dynamo=exporter == "dynamo",
        verbose=False,
        **options,
    )


def fetch_from_hub(repository: str, member: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, member), path)


def export_minilm(exporter: str, path: Path) -> None:
    import torch
    from transformers import AutoModel

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")

        def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
            return self.model(
                input_ids=input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids
            ).last_hidden_state

    feeds = text_feeds(2, 16, padded=True)
    export(Encoder(), feeds, "last_hidden_state", {0: "batch", 1: "length"}, exporter, path)


def export_classifier(module: Any, exporter: str, path: Path) -> None:
    export(module, image_feeds(2), "logits", {0: "batch"}, exporter, path)


def export_resnet(depth: int, exporter: str, path: Path) -> None:
    import timm

    export_classifier(timm.create_model(f"resnet{depth}.a1_in1k", pretrained=True), exporter, path)


def seeded_classifier(name: str) -> Any:
    """One of torchvision's, with seeded weights."""
    import torch
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.get_model(name)
    # With untouched batch statistics the activations fade to nothing, and any runtime would agree.
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        module.train()(torch.from_numpy(image_feeds(4)["image"]))
    return module


def export_torchvision(name: str, exporter: str, path: Path) -> None:
    export_classifier(seeded_classifier(name), exporter, path)


@dataclass(frozen=True)
class Model:
    name: str
    make: Callable[[Path], None]

    @property
    def takes_text(self) -> bool:
        return self.name.startswith("minilm")

    def path(self) -> Path:
        """The model's file, made first if the cache lacks it."""
        folder = cache_folder() / self.name
        if not folder.exists():
            print(f"Preparing {self.name} in {folder}", file=sys.stderr)
            with staging(folder) as staged:
                self.make(staged / "model.onnx")
        return folder / "model.onnx"


EXPORTS: dict[str, Callable[[str, Path], None]] = {
    "minilm": export_minilm,
    "resnet18": partial(export_resnet, 18),
    "resnet50": partial(export_resnet, 50),
    "mobilenetv2": partial(export_torchvision, "mobilenet_v2"),
}
MODELS = [Model("minilm-xenova", partial(fetch_from_hub, MINILM_REPOSITORY, "onnx/model.onnx"))]
MODELS += [
    Model(f"{name}-{exporter}", partial(make, exporter))
    for name, make in EXPORTS.items()
    for exporter in EXPORTERS
]

if __name__ == "__main__":
    for model in MODELS:
        print(model.path())
