"""More public models, each of another architecture, with inputs for them.

They share the cache of model_cache.py. Run this file to fill it ahead of time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from model_cache import Feeds, Model, export_torchvision, fetch_from_hub, image_feeds, text_feeds

Axes = dict[str, dict[int, str]]
GPT_LAYERS = 6
LJSPEECH = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def export(
    model: Any, forward: Callable[..., Any], feeds: Feeds, axes: Axes, path: Path, opset: int = 17
) -> None:
    """Exports `forward`, which uses the weights of `model`."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return forward(*inputs)

    inputs = tuple(torch.from_numpy(array) for array in feeds.values())
    options: dict[str, Any] = {
        "input_names": list(feeds),
        "dynamic_axes": axes,
        "opset_version": opset,
    }
    torch.onnx.export(Wrapper().eval(), inputs, path, dynamo=False, **options)


def noise(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def tokens(length: int) -> Any:
    return text_feeds(1, length)["input_ids"]


def decoding_feeds(length: int, past: int) -> Feeds:
    cache = {f"past_{index}": noise(1, 12, past, 64) for index in range(2 * GPT_LAYERS)}
    return {
        "input_ids": tokens(length),
        "position_ids": np.arange(past, past + length)[None],
        **cache,
    }


def export_gpt(path: Path) -> None:
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(
        "distilbert/distilgpt2", attn_implementation="eager"
    )

    def forward(ids: Any, positions: Any, *past: Any) -> Any:
        cache = DynamicCache()
        for layer in range(GPT_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        keys = torch.arange(past[0].shape[2] + ids.shape[1])
        mask = torch.where(keys <= positions[:, None, :, None], 0, torch.finfo(torch.float32).min)
        logits = model(
            ids, position_ids=positions, attention_mask=mask, past_key_values=cache
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    feeds = decoding_feeds(3, 2)
    export(
        model,
        forward,
        feeds,
        {name: {2: "past"} if "past" in name else {1: "length"} for name in feeds},
        path,
    )


def whisper_feeds(length: int) -> Feeds:
    return {"features": noise(1, 80, 3000), "decoder_ids": tokens(length)}


def export_whisper(path: Path) -> None:
    from transformers import WhisperForConditionalGeneration

    model = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def forward(features: Any, ids: Any) -> Any:
        return model(features, None, ids, ids.new_ones(ids.shape), use_cache=False).logits

    export(model, forward, whisper_feeds(4), {"decoder_ids": {1: "length"}}, path)


def export_vit(path: Path) -> None:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export(model, lambda image: model(image).logits, image_feeds(2), {"image": {0: "batch"}}, path)


def export_detr(path: Path) -> None:
    from transformers import DetrForObjectDetection

    model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")

    def forward(image: Any) -> Any:
        outputs = model(image)
        return outputs.logits, outputs.pred_boxes

    export(model, forward, image_feeds(1, 256, 320), {"image": {2: "height", 3: "width"}}, path)


def masked_tokens(batch: int, length: int) -> Feeds:
    feeds = text_feeds(batch, length, padded=batch > 1)
    return {name: feeds[name] for name in ["input_ids", "attention_mask"]}


def export_encoder(model: Any, opset: int, path: Path) -> None:
    feeds = masked_tokens(2, 16)
    axes = {name: {0: "batch", 1: "length"} for name in feeds}
    export(model, lambda ids, mask: model(ids, mask).last_hidden_state, feeds, axes, path, opset)


def export_distilbert(path: Path) -> None:
    """In an opset that has neither LayerNormalization nor Gelu."""
    from transformers import AutoModel

    name = "distilbert/distilbert-base-uncased"
    export_encoder(AutoModel.from_pretrained(name, attn_implementation="eager"), 14, path)


def export_t5(path: Path) -> None:
    from transformers import T5EncoderModel

    export_encoder(T5EncoderModel.from_pretrained("google/flan-t5-small"), 17, path)


def export_wav2vec(path: Path) -> None:
    from transformers import Wav2Vec2ForCTC

    model = Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    feeds = {"sound": noise(1, 8000)}
    export(model, lambda sound: model(sound).logits, feeds, {"sound": {1: "samples"}}, path)


def export_lstm(path: Path) -> None:
    import torch

    torch.manual_seed(0)
    model = torch.nn.LSTM(128, 256, num_layers=2, bidirectional=True)
    export(model, lambda x: model(x)[0], {"x": noise(4, 1, 128)}, {"x": {0: "steps"}}, path)


def export_unet(path: Path) -> None:
    """With group norms, transposed convolutions and joined channels, and seeded weights."""
    import torch
    from torch import nn

    def block(inputs: int, outputs: int) -> Any:
        def layer(channels: int) -> list[Any]:
            return [nn.Conv2d(channels, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()]

        return nn.Sequential(*layer(inputs), *layer(outputs))

    torch.manual_seed(0)
    widths = [32, 64, 128]
    down = nn.ModuleList(map(block, [3, *widths], [*widths, 256]))
    grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[::-1])
    up = nn.ModuleList(block(2 * width, width) for width in widths[::-1])
    head = nn.Conv2d(widths[0], 2, 1)

    def forward(image: Any) -> Any:
        levels = [down[0](image)]
        for layer in down[1:]:
            levels.append(layer(nn.functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for enlarge, layer in zip(grow, up, strict=True):
            x = layer(torch.cat([enlarge(x), levels.pop()], 1))
        return head(x)

    axes = {"image": {2: "height", 3: "width"}}
    export(nn.ModuleList([down, grow, up, head]), forward, image_feeds(1, 64, 64), axes, path)


def speech_feeds(length: int) -> Feeds:
    """With the noise scaled to nothing, so that two runtimes can agree."""
    scales = np.array([0, 1, 0], np.float32)
    return {"input": tokens(length) % 100, "input_lengths": np.array([length]), "scales": scales}


@dataclass(frozen=True)
class Architecture:
    model: Model
    cases: Callable[[], list[Feeds]]
    """The first is the one to time."""
    tolerance: float = 1e-4


def classifier(name: str) -> Architecture:
    model = Model(name.replace("_", "-"), partial(export_torchvision, name, "torchscript"))
    return Architecture(model, lambda: [image_feeds(1), image_feeds(2)])


ARCHITECTURES = [
    Architecture(
        Model("distilgpt2", export_gpt), lambda: [decoding_feeds(1, 64), decoding_feeds(9, 0)]
    ),
    Architecture(
        Model("whisper-tiny", export_whisper), lambda: [whisper_feeds(8), whisper_feeds(1)]
    ),
    Architecture(Model("vit-base", export_vit), lambda: [image_feeds(1), image_feeds(2)]),
    Architecture(
        Model("detr-resnet50", export_detr),
        lambda: [image_feeds(1, 480, 640), image_feeds(1, 203, 251)],
    ),
    Architecture(
        Model("distilbert-opset14", export_distilbert),
        lambda: [masked_tokens(1, 128), masked_tokens(3, 37)],
    ),
    Architecture(
        Model("flan-t5-encoder", export_t5), lambda: [masked_tokens(1, 128), masked_tokens(3, 37)]
    ),
    Architecture(
        Model("wav2vec2-base", export_wav2vec),
        lambda: [{"sound": noise(1, 32000)}, {"sound": noise(1, 5001)}],
    ),
    Architecture(
        Model("lstm", export_lstm), lambda: [{"x": noise(100, 1, 128)}, {"x": noise(3, 1, 128)}]
    ),
    Architecture(
        Model("unet", export_unet), lambda: [image_feeds(1, 256, 256), image_feeds(1, 40, 72)]
    ),
    classifier("convnext_tiny"),
    classifier("densenet121"),
    classifier("efficientnet_b0"),
    classifier("mobilenet_v3_large"),
    classifier("resnext50_32x4d"),
    classifier("shufflenet_v2_x1_0"),
    classifier("squeezenet1_1"),
    Architecture(
        Model("piper-voice", partial(fetch_from_hub, "rhasspy/piper-voices", LJSPEECH)),
        lambda: [speech_feeds(40), speech_feeds(7)],
        1e-3,
    ),
]

if __name__ == "__main__":
    for each in ARCHITECTURES:
        print(each.model.path())
