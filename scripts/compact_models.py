"""Quantised and half-precision models, made with ONNX Runtime's own tools.

They share the cache of model_cache.py. Run this file to fill it ahead of time.
"""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from architectures import ARCHITECTURES, decoding_feeds, noise
from model_cache import (
    MINILM_REPOSITORY,
    MODELS,
    Feeds,
    Model,
    fetch_from_hub,
    image_feeds,
    text_feeds,
)
from published_models import convert_to_half

# Two right runs of a quantised model round differently, and each layer adds to that. So a run is
# judged by its distance from the f32 original, which may be this many times ONNX Runtime's.
MOST_DISTANCE_RATIO = 1.25
SAMPLES, CALIBRATION_SAMPLES = 32, 4


@dataclass(frozen=True)
class Original:
    model: Model
    sample: Callable[[int], Feeds]
    """Other inputs for each number."""
    timed: Callable[[], list[Feeds]]
    """Each is timed alone."""

    def samples(self) -> list[Feeds]:
        return [self.sample(number) for number in range(SAMPLES)]


@dataclass(frozen=True)
class Compact:
    model: Model
    original: Original
    target: float
    """The least for ONNX Runtime's time over Headrace's."""

    @property
    def needs_precision(self) -> bool:
        """Whether it has 4-bit weights, and does not allow rounding their inputs."""
        return "4bit" in self.model.name and "level4" not in self.model.name


Runner = Callable[[Feeds], Sequence[Any]]
Recipe = Callable[[Original, Path], None]


def distances(original: Original, exact: Runner, *runners: Runner) -> list[float]:
    """How far each runner's first output is from that of `exact`: relative L2 over all samples."""
    errors, norm = np.zeros(len(runners)), 0.0
    for feeds in original.samples():
        expected = exact(feeds)[0].astype(np.float64)
        norm += np.square(expected).sum()
        for index, run in enumerate(runners):
            actual = np.asarray(run(feeds)[0])
            fits = actual.shape == expected.shape
            errors[index] += np.square(actual - expected).sum() if fits else np.inf
    return [float(each) for each in np.sqrt(errors / norm)]


def fetch_quantized_minilm(_: Original, path: Path) -> None:
    fetch_from_hub(MINILM_REPOSITORY, "onnx/model_quantized.onnx", path)


def halve(original: Original, path: Path) -> None:
    convert_to_half(original.model, path)


def four_bits(form: str, accuracy_level: int | None = None) -> Recipe:
    """In symmetric blocks of 32, as transformers.js and ONNX Runtime's model builder do."""

    def make(original: Original, path: Path) -> None:
        import onnx
        from onnxruntime.quantization import QuantFormat
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        model = onnx.load(original.model.path())
        if form == "QDQ":  # The quantiser would claim this opset without converting the nodes.
            model = onnx.version_converter.convert_version(model, 21)
        quantizer = MatMulNBitsQuantizer(
            model,
            block_size=32,
            is_symmetric=True,
            accuracy_level=accuracy_level,
            quant_format=QuantFormat[form],
        )
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))

    return make


def quantize(tool: Callable[..., None], original: Original, path: Path, **options: Any) -> None:
    from onnxruntime.quantization import quant_pre_process

    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "model.onnx")
        # Symbolic inference gives up on the sizes that a transformer computes.
        quant_pre_process(original.model.path(), prepared, skip_symbolic_shape=True)
        tool(prepared, path, **options)


def byte_type(name: str) -> Any:
    from onnxruntime.quantization import QuantType

    return {"u8": QuantType.QUInt8, "s8": QuantType.QInt8}[name]


def dynamic(weights: str, **options: Any) -> Recipe:
    def make(original: Original, path: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        quantize(quantize_dynamic, original, path, weight_type=byte_type(weights), **options)

    return make


def static(form: str, activations: str, weights: str, **options: Any) -> Recipe:
    def make(original: Original, path: Path) -> None:
        from onnxruntime.quantization import QuantFormat, quantize_static

        class Reader:
            def __init__(self) -> None:
                self.feeds = map(original.sample, range(SAMPLES, SAMPLES + CALIBRATION_SAMPLES))

            def get_next(self) -> Feeds | None:
                return next(self.feeds, None)

        quantize(
            quantize_static,
            original,
            path,
            calibration_data_reader=Reader(),
            quant_format=QuantFormat[form],
            activation_type=byte_type(activations),
            weight_type=byte_type(weights),
            **options,
        )

    return make


def picture(side: int, number: int) -> Feeds:
    generator = np.random.default_rng([side, number])
    return {"image": generator.standard_normal((1, 3, side, side), dtype=np.float32)}


def sentences(number: int) -> Feeds:
    batch = 1 + number % 2
    return text_feeds(batch, 4 + 3 * number, padded=batch > 1)


EXPORTED = {model.name: model for model in [*MODELS, *(each.model for each in ARCHITECTURES)]}


def classifier(name: str) -> Original:
    return Original(EXPORTED[name], partial(picture, 224), lambda: [image_feeds(1)])


MINILM = Original(
    EXPORTED["minilm-xenova"], sentences, lambda: [text_feeds(1, 16), text_feeds(1, 128)]
)
RESNET50 = classifier("resnet50-torchscript")
MOBILENET = classifier("mobilenetv2-torchscript")
UNET = Original(EXPORTED["unet"], partial(picture, 64), lambda: [image_feeds(1, 256, 256)])
LSTM = Original(
    EXPORTED["lstm"], lambda n: {"x": noise(1 + n, 1, 128)}, lambda: [{"x": noise(100, 1, 128)}]
)
GPT = Original(
    EXPORTED["distilgpt2"], lambda n: decoding_feeds(1 + n, 0), lambda: [decoding_feeds(1, 64)]
)


def compact(name: str, original: Original, recipe: Recipe, target: float = 1) -> Compact:
    return Compact(Model(name, partial(recipe, original)), original, target)


# ONNX Runtime is fastest on x86 with unsigned activations and signed weights.
FAST_QDQ = static("QDQ", "u8", "s8", per_channel=True)
FAST_QOPERATOR = static("QOperator", "u8", "s8", per_channel=True)

MINILM_INT8 = compact("minilm-int8", MINILM, fetch_quantized_minilm, 1.4)
MINILM_4BIT = compact("minilm-4bit-level4", MINILM, four_bits("QOperator", accuracy_level=4), 2)
RESNET50_QDQ = compact("resnet50-qdq", RESNET50, FAST_QDQ, 1.25)
RESNET50_F16 = compact("resnet50-f16", RESNET50, halve, 1.2)

QUANTIZED = [
    MINILM_INT8,
    MINILM_4BIT,
    RESNET50_QDQ,
    compact("resnet50-qoperator", RESNET50, FAST_QOPERATOR, 1.25),
    compact("mobilenetv2-qdq", MOBILENET, FAST_QDQ, 1.25),
    compact("mobilenetv2-qoperator", MOBILENET, FAST_QOPERATOR, 1.25),
    compact("resnet18-dynamic", classifier("resnet18-torchscript"), dynamic("s8"), 1.25),
    compact("minilm-4bit", MINILM, four_bits("QOperator")),
    compact("minilm-4bit-qdq", MINILM, four_bits("QDQ")),
    # Its mask is far out of the range of the scores, so only the products are quantised.
    compact("minilm-qdq-s8s8", MINILM, static("QDQ", "s8", "s8", op_types_to_quantize=["MatMul"])),
    compact("efficientnet-b0-qdq-u8s8-channels", classifier("efficientnet-b0"), FAST_QDQ),
    compact(
        "efficientnet-b0-qoperator-u8u8",
        classifier("efficientnet-b0"),
        static("QOperator", "u8", "u8"),
    ),
    compact(
        "mobilenet-v3-qdq-s8s8-channels",
        classifier("mobilenet-v3-large"),
        static("QDQ", "s8", "s8", per_channel=True),
    ),
    compact(
        "resnext50-qoperator-u8s8", classifier("resnext50-32x4d"), static("QOperator", "u8", "s8")
    ),
    compact("shufflenet-qdq-u8u8", classifier("shufflenet-v2-x1-0"), static("QDQ", "u8", "u8")),
    compact(
        "squeezenet-qoperator-s8s8-channels",
        classifier("squeezenet1-1"),
        static("QOperator", "s8", "s8", per_channel=True),
    ),
    compact("densenet121-qdq-s8s8", classifier("densenet121"), static("QDQ", "s8", "s8")),
    compact("unet-qdq-u8s8", UNET, static("QDQ", "u8", "s8")),
    compact("lstm-dynamic-s8", LSTM, dynamic("s8")),
    compact("distilgpt2-dynamic-s8-channels", GPT, dynamic("s8", per_channel=True)),
    compact("vit-base-dynamic-u8", classifier("vit-base"), dynamic("u8")),
]
HALVED = [compact("minilm-f16", MINILM, halve, 1.2), RESNET50_F16]
COMPACT = HALVED + QUANTIZED

if __name__ == "__main__":
    for each in COMPACT:
        print(each.model.path())
