"""Convolution, pooling and resampling, and a network that ends in a large resize."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper
from vocabulary import (
    FEATURES,
    Array,
    Case,
    Feeds,
    Operand,
    Random,
    assemble,
    constant,
    f16,
    f32,
    f64,
    i8,
    i32,
    integers,
    literal,
    node,
    u8,
    uniform,
    weights,
    whole_model,
)

Shape = tuple[int, ...]
PHOTO = (1, 3, 1080, 1920)
VOLUME = (1, 32, 16, 56, 56)
# ONNX Runtime works out positions in f32, which is coarse on a long axis.
COARSE_POSITIONS = 3e-4


def convolve(operator: str, detail: str, image: Shape, filters: Shape, **options: Any) -> Case:
    return node(operator, detail, uniform(*image), weights(*filters), **options)


def convolutions() -> Iterator[Case]:
    conv = partial(convolve, "Conv")
    same = [1] * 4
    yield conv("3x3", (1, 64, 56, 56), (64, 64, 3, 3), pads=same)
    yield conv("1x1", (1, 256, 28, 28), (128, 256, 1, 1))
    yield conv("stem", (1, 3, 224, 224), (64, 3, 7, 7), strides=[2, 2], pads=[3] * 4)
    yield conv("dilated", (1, 256, 32, 32), (256, 256, 3, 3), dilations=[6, 6], pads=[6] * 4)
    yield conv("in 8 groups", (1, 192, 28, 28), (192, 24, 3, 3), group=8, pads=same)
    yield conv("depthwise", FEATURES, (64, 1, 3, 3), group=64, pads=same)
    yield conv("depthwise, multiplier 2", FEATURES, (128, 1, 3, 3), group=64, pads=same)
    yield conv("to three channels", FEATURES, (3, 64, 3, 3), pads=same)
    yield conv("blur of RGB", (1, 3, 512, 512), (3, 1, 11, 11), group=3)
    yield conv("edges of grey", (1, 1, 720, 1280), (2, 1, 3, 3), pads=same)
    yield conv("1-D", (1, 256, 2000), (256, 256, 3), pads=[1, 1])
    yield conv("1-D dilated", (1, 128, 4000), (128, 128, 7), dilations=[5], pads=[15, 15])
    yield conv("1-D depthwise", (1, 256, 1000), (256, 1, 31), group=256, pads=[15, 15])
    causal = uniform(1, 1024, 512), weights(1024, 1, 4), weights(1024)
    yield node("CausalConvWithState", "", *causal, outputs=2, opset=29)
    yield conv("1-D of a waveform", (1, 1, 80_000), (256, 1, 10), strides=[5])
    yield conv("1-D FIR", (1, 1, 160_000), (1, 1, 255))
    yield conv("1-D decimating FIR", (1, 1, 480_000), (1, 1, 41), strides=[3])
    yield conv("1-D to one channel", (1, 32, 100_000), (1, 32, 7), pads=[3, 3])
    yield conv("3-D", (1, 32, 16, 32, 32), (32, 32, 3, 3, 3), pads=[1] * 6)
    yield conv("3-D depthwise", (1, 48, 16, 28, 28), (48, 1, 3, 3, 3), group=48, pads=[1] * 6)
    yield conv(
        "3-D stem", (1, 3, 8, 112, 112), (64, 3, 3, 7, 7), strides=[1, 2, 2], pads=[1, 3, 3] * 2
    )
    yield node("Conv", "fed filters", uniform(1, 512, 16, 16), uniform(512, 512, 3, 3), pads=same)
    halves = uniform(1, 64, 56, 56, dtype=f16), weights(64, 64, 3, 3, dtype=f16)
    yield node("Conv", "float16", *halves, pads=same)

    image = integers(1, 64, 56, 56, dtype=u8)
    filters = constant(integers(64, 64, 3, 3, dtype=i8, low=-60, high=60))
    yield node("ConvInteger", "", image, constant(integers(64, 64, 3, 3, dtype=u8)), pads=same)
    scale = literal(0.02, f32), literal(128, u8)
    operands = image, *scale, filters, literal(0.0005, f32), literal(0, i8), *scale
    yield node("QLinearConv", "", *operands, pads=same, tolerance=1e-3)

    yield node(
        "com.microsoft.QLinearConv",
        "",
        integers(1, 56, 56, 64, dtype=u8),
        *operands[1:],
        pads=same,
        channels_last=1,
        tolerance=1e-3,
    )
    floats = uniform(1, 64, 56, 56), weights(64, 64, 3, 3), weights(64)
    yield node("com.microsoft.FusedConv", "", *floats, pads=same, activation="Relu")
    yield node(
        "com.microsoft.NhwcConv", "", uniform(1, 56, 56, 64), weights(64, 3, 3, 64), pads=same
    )

    offsets, mask = uniform(1, 18, 64, 64), uniform(1, 9, 64, 64, low=0, high=1)
    deformed = uniform(1, 64, 64, 64), weights(64, 64, 3, 3), offsets, weights(64), mask
    yield node("DeformConv", "", *deformed, pads=same, opset=22)


def transposed_convolutions() -> Iterator[Case]:
    conv = partial(convolve, "ConvTranspose")
    doubling = {"strides": [2, 2], "pads": [1] * 4}
    yield conv("2x2", (1, 128, 64, 64), (128, 64, 2, 2), strides=[2, 2])
    yield conv("3x3", (1, 128, 32, 32), (128, 64, 3, 3), output_padding=[1, 1], **doubling)
    yield conv("4x4", (1, 128, 32, 32), (128, 64, 4, 4), **doubling)
    yield conv("to three channels", FEATURES, (64, 3, 4, 4), **doubling)
    yield conv("2x2 to one channel", (1, 24, 320, 320), (24, 1, 2, 2), strides=[2, 2])
    yield conv("depthwise", (1, 64, 64, 64), (64, 1, 4, 4), group=64, **doubling)
    yield conv("1-D", (1, 256, 500), (256, 128, 16), strides=[8], pads=[4, 4])
    yield conv(
        "1-D depthwise",
        (1, 512, 500),
        (512, 1, 3),
        group=512,
        strides=[2],
        pads=[1, 1],
        output_padding=[1],
    )
    yield conv("1-D overlap and add", (1, 514, 400), (514, 1, 512), strides=[128])
    yield conv("3-D", (1, 64, 16, 16, 16), (64, 32, 2, 2, 2), strides=[2] * 3)

    columns = uniform(1, 32 * 9, 64 * 64)
    yield node("Col2Im", "3x3", columns, literal([64, 64]), literal([3, 3]), pads=[1] * 4)
    patches = uniform(8, 3 * 256, 196), literal([224, 224]), literal([16, 16])
    yield node("Col2Im", "of patches", *patches, strides=[16, 16])
    frames = uniform(1, 1024, 500), literal([1, 499 * 256 + 1024]), literal([1, 1024])
    yield node("Col2Im", "overlap and add", *frames, strides=[1, 256])


def corners_of_windows(random: Random) -> Array:
    """For each 2x2 window of `FEATURES`, the index of one of its elements."""
    places = np.arange(np.prod(FEATURES)).reshape(FEATURES)[..., ::2, ::2]
    return np.asarray(places + random.choice([0, 1, FEATURES[3], FEATURES[3] + 1], places.shape))


def pools() -> Iterator[Case]:
    def pool(operator: str, detail: str, x: Operand, size: Shape, step: int, **more: Any) -> Case:
        return node(operator, detail, x, kernel_shape=size, strides=[step] * len(size), **more)

    features = uniform(*FEATURES)
    for operator in ["MaxPool", "AveragePool"]:
        yield pool(operator, "2x2", features, (2, 2), 2)
        yield pool(operator, "3x3", features, (3, 3), 2, pads=[1] * 4)
        yield pool(operator, "5x5 of small maps", uniform(1, 512, 20, 20), (5, 5), 1, pads=[2] * 4)
        yield pool(operator, "of one channel", uniform(1, 1, 480, 640), (9, 9), 1, pads=[4] * 4)
        yield pool(operator, "1-D", uniform(32, 7, 720), (25,), 1)
        yield pool(operator, "1-D by 4", uniform(1, 128, 8000), (4,), 4)
        yield pool(operator, "3-D", uniform(*VOLUME), (3, 3, 3), 2)
    yield pool("AveragePool", "8x8", features, (8, 8), 8)
    for dtype in [f16, f64, u8]:
        yield pool("MaxPool", f"{dtype}", integers(*FEATURES, dtype=dtype), (3, 3), 2)
    yield pool("MaxPool", "with indices", features, (2, 2), 2, outputs=2)
    yield pool("MaxPool", "3-D with indices", uniform(*VOLUME), (2, 2, 2), 2, outputs=2)
    pixels, scale = integers(1, 128, 128, 64, dtype=u8), (literal(0.02, f32), literal(128, u8))
    yield pool("com.microsoft.NhwcMaxPool", "", pixels, (3, 3), 2)
    rounded: dict[str, Any] = {"channels_last": 1, "tolerance": 1e-2}
    average = partial(node, "com.microsoft.QLinearAveragePool", "", pixels, *scale, *scale)
    yield average(kernel_shape=[3, 3], strides=[2, 2], **rounded)
    yield node("com.microsoft.QLinearGlobalAveragePool", "", pixels, *scale, *scale, **rounded)
    yield pool("LpPool", "", features, (3, 3), 2)
    maxima = uniform(1, 64, 64, 64), Operand(corners_of_windows)
    yield node("MaxUnpool", "", *maxima, kernel_shape=[2, 2], strides=[2, 2])
    for operator in ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"]:
        yield node(operator, "", features)
        yield node(operator, "of small maps", uniform(8, 2048, 7, 7))


def resize(detail: str, x: Operand, sizes: Shape, **options: Any) -> Case:
    options.setdefault("tolerance", COARSE_POSITIONS)
    return node("Resize", detail, x, None, None, literal(sizes), **options)


def resizes() -> Iterator[Case]:
    thumbnail, maps = (1, 3, 224, 224), uniform(1, 64, 64, 64)
    for mode in ["nearest", "linear", "cubic"]:
        yield resize(f"{mode} by 2", maps, FEATURES, mode=mode)
        yield resize(f"{mode} of a photo", uniform(*PHOTO), thumbnail, mode=mode)
    for mode in ["linear", "cubic"]:
        yield resize(f"{mode} with antialias", uniform(*PHOTO), thumbnail, mode=mode, antialias=1)
    for mode in ["nearest", "linear"]:
        yield resize(f"{mode} of small maps", uniform(1, 512, 10, 10), (1, 512, 20, 20), mode=mode)
        yield resize(f"{mode} 1-D", uniform(1, 128, 1000), (1, 128, 8000), mode=mode)
        yield resize(f"{mode} 3-D", uniform(1, 16, 16, 32, 32), (1, 16, 32, 64, 64), mode=mode)
        # ONNX Runtime truncates an interpolated byte, where ONNX's reference rounds it.
        frame = integers(1, 1080, 1920, 3, dtype=u8, high=256)
        yield resize(f"{mode} uint8 NHWC", frame, (1, 640, 640, 3), mode=mode, tolerance=1e-2)
        yield node("Upsample", mode, maps, literal([1, 1, 2, 2], f32), mode=mode, opset=9)
    yield resize("linear NHWC", uniform(1, 64, 64, 64), (1, 128, 128, 64), mode="linear")
    halves = uniform(1, 64, 64, 64, dtype=f16)
    yield resize("linear float16", halves, FEATURES, mode="linear", tolerance=None)
    yield resize("nearest int32", integers(1, 1, 256, 256, dtype=i32), (1, 1, 1024, 1024))
    corners = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    yield resize("linear by 8", uniform(1, 21, 64, 64), (1, 21, 512, 512), **corners)


def regions(random: Random) -> Array:
    """300 boxes in a picture of 800 by 800."""
    corners = random.uniform(0, 600, (300, 2))
    return np.asarray(np.hstack([corners, corners + random.uniform(20, 200, corners.shape)]), f32)


def samplers() -> Iterator[Case]:
    def grid(*sizes: int) -> Operand:
        return uniform(1, *sizes, len(sizes), low=-1.05, high=1.05)

    for mode in ["nearest", "linear", "cubic"]:
        yield node("GridSample", mode, uniform(1, 32, 128, 128), grid(128, 128), mode=mode)
    for padding in ["zeros", "border", "reflection"]:
        picture = uniform(1, 3, 384, 512), grid(384, 512)
        yield node("GridSample", f"of RGB, {padding}", *picture, padding_mode=padding)
    yield node("GridSample", "3-D", uniform(1, 8, 32, 32, 32), grid(32, 32, 32))
    for detail, ratio in [("", 2), ("with adaptive samples", 0)]:
        operands = uniform(1, 256, 50, 50), Operand(regions), integers(300, high=1)
        bins: dict[str, Any] = {"output_height": 7, "output_width": 7, "sampling_ratio": ratio}
        yield node("RoiAlign", detail, *operands, spatial_scale=1 / 16, **bins)
    yield node("AffineGrid", "", uniform(4, 2, 3), literal([4, 3, 256, 256]))
    yield node("AffineGrid", "3-D", uniform(1, 3, 4), literal([1, 1, 64, 64, 64]))


def build_segmentation(random: Random, labels: bool) -> tuple[onnx.ModelProto, Feeds]:
    """Separable blocks take a picture to an eighth of its size, and a head scores 21 classes."""
    nodes: list[onnx.NodeProto] = []
    operands = {"picture": uniform(1, 3, 512, 512), "sizes": literal([1, 21, 512, 512])}

    def layer(x: str, filters: Shape, stride: int = 1, group: int = 1, relu: bool = True) -> str:
        name, bound = f"layer{len(nodes)}", float(np.sqrt(6 / np.prod(filters[1:])))
        operands[f"{name}.w"] = constant(uniform(*filters, low=-bound, high=bound))
        operands[f"{name}.b"] = weights(filters[0])
        window = {"strides": [stride] * 2, "pads": [filters[2] // 2] * 4, "group": group}
        nodes.append(helper.make_node("Conv", [x, f"{name}.w", f"{name}.b"], [name], **window))
        if relu:
            nodes.append(helper.make_node("Relu", [name], [f"{name}.relu"]))
        return str(nodes[-1].output[0])

    x = layer("picture", (16, 3, 3, 3), stride=2)
    for inputs, outputs, stride in [(16, 32, 2), (32, 32, 1), (32, 64, 2), (64, 64, 1)]:
        x = layer(layer(x, (inputs, 1, 3, 3), stride, inputs), (outputs, inputs, 1, 1))
    scores = layer(layer(x, (64, 64, 3, 3)), (21, 64, 1, 1), relu=False)
    nodes.append(helper.make_node("Resize", [scores, "", "", "sizes"], ["classes"], mode="linear"))
    if labels:
        nodes.append(helper.make_node("ArgMax", ["classes"], ["labels"], axis=1))
    return assemble(nodes, operands, nodes[-1].output, random)


def cases() -> Iterator[Case]:
    for family in [convolutions, transposed_convolutions, pools, resizes, samplers]:
        yield from family()
    scores, labels = (partial(build_segmentation, labels=each) for each in [False, True])
    yield whole_model("A segmentation network", ["Conv", "Resize"], scores)
    # Where two classes nearly tie, rounding picks the label.
    yield whole_model(
        "A segmentation network with ArgMax", ["Conv", "Resize", "ArgMax"], labels, 2e-2
    )
