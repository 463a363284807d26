"""Operators that move elements or make them: gathers, layouts, shapes and random numbers."""

from collections.abc import Iterator

import numpy as np
from onnx import numpy_helper
from vocabulary import (
    ANY_VALUES,
    FEATURES,
    HIDDEN,
    Case,
    Operand,
    boolean,
    f16,
    f32,
    fed,
    integers,
    literal,
    node,
    u8,
    uniform,
    weights,
)


def lookups() -> Iterator[Case]:
    for dtype in [f32, f16]:
        table = weights(30_000, 384, dtype=dtype)
        yield node("Gather", f"of embeddings, {dtype}", table, integers(8, 512, high=30_000))
    yield node("Gather", "of elements", uniform(1_000_000), integers(1_000_000, high=1_000_000))
    yield node("Gather", "of columns", uniform(1024, 1024), integers(512, high=1024), axis=1)
    yield node("Gather", "of one column", uniform(250_000, 4), literal(2), axis=1)
    square, places = uniform(1024, 1024), integers(1024, 256, high=1024)
    yield node("GatherElements", "", square, places, axis=1)
    yield node("GatherND", "", uniform(256, 256, 16), integers(100_000, 2, high=256))

    rows = Operand(lambda random: random.choice(100_000, (10_000, 1), replace=False))
    yield node("ScatterND", "of rows", uniform(100_000, 32), rows, uniform(10_000, 32))
    messages = [integers(50_000, 1, high=10_000), uniform(50_000, 64)]
    yield node("ScatterND", "adding rows", uniform(10_000, 64), *messages, reduction="add")
    apart = Operand(lambda random: random.random((1024, 1024)).argsort()[:, :256].copy())
    updates = uniform(1024, 256)
    yield node("Scatter", "", square, apart, updates, axis=1, opset=10)
    yield node("ScatterElements", "", square, apart, updates, axis=1)
    yield node("ScatterElements", "adding", square, places, updates, axis=1, reduction="add")
    yield node("OneHot", "", integers(1024, high=1000), literal(1000), literal([0, 1], f32))
    yield node("ReverseSequence", "", uniform(128, 16, 512), integers(16, low=64, high=128))


def layouts() -> Iterator[Case]:
    maps = uniform(*FEATURES)
    for mode in ["constant", "edge", "reflect", "wrap"]:
        yield node("Pad", mode, maps, literal([0, 0, 3, 3, 0, 0, 3, 3]), mode=mode)
    yield node("Pad", "of a waveform", uniform(1, 480_000), literal([0, 200] * 2), mode="reflect")
    yield node("CenterCropPad", "", uniform(720, 1280, 3), literal([640, 640]), axes=[0, 1])
    yield node("Crop", "", maps, border=[8, 8, 8, 8], opset=8)

    yield node("Transpose", "of a matrix", uniform(1024, 1024))
    yield node("Transpose", "of heads", uniform(8, 128, 16, 64), perm=[0, 2, 1, 3])
    yield node("Transpose", "int64", integers(720, 720))
    for dtype in [f32, u8]:
        pixels, planes = integers(720, 1280, 3, dtype=dtype), integers(3, 720, 1280, dtype=dtype)
        yield node("Transpose", f"to planes, {dtype}", pixels, perm=[2, 0, 1])
        yield node("Transpose", f"to pixels, {dtype}", planes, perm=[1, 2, 0])
    yield node("SpaceToDepth", "", maps, blocksize=2)
    for mode in ["CRD", "DCR"]:
        yield node("DepthToSpace", mode, maps, blocksize=2, mode=mode)

    evens = [literal([0, 0]), literal([128, 128]), literal([2, 3]), literal([2, 2])]
    yield node("Slice", "of every other pixel", maps, *evens)
    half = [literal([0]), literal([512]), literal([2])]
    yield node("Slice", "of half rows", uniform(*HIDDEN), *half)
    yield node("DynamicSlice", "", uniform(*HIDDEN), *half, opset=9)
    backwards = [literal([-1]), literal([-(2**31)]), literal([-1]), literal([-1])]
    yield node("Slice", "mirroring", maps, *backwards)
    yield node("Slice", "RGB to BGR", integers(720, 1280, 3, dtype=u8), *backwards)
    yield node("Concat", "of channels", maps, maps, axis=1)
    yield node("Concat", "of columns", *[uniform(250_000, 1)] * 4, axis=1)
    yield node("Split", "in three", uniform(512, 2304), axis=1, num_outputs=3, outputs=3)
    yield node("Split", "into columns", uniform(250_000, 4), axis=1, num_outputs=4, outputs=4)
    yield node("Expand", "of a row", uniform(1, 1024), literal([1024, 1024]))
    yield node("Expand", "of a column", uniform(250_000, 1), literal([250_000, 4]))
    yield node("Tile", "", uniform(128, 256), literal([8, 4]))
    yield node("Trilu", "", uniform(1024, 1024))


def shapes() -> Iterator[Case]:
    x = uniform(*FEATURES)
    for name in ["Dropout", "Flatten", "Identity", "Shape", "Size", "Squeeze"]:
        yield node(name, "", x)
    yield node("Reshape", "", x, literal([64, -1]))
    yield node("Unsqueeze", "", x, literal([0]))
    yield node("Constant", "", value=numpy_helper.from_array(np.ones((256, 256), f32)))
    yield node("ConstantOfShape", "", fed([1024, 1024]))
    yield node("EyeLike", "", uniform(1024, 1024))
    yield node("Range", "", fed(0), fed(500_000), fed(1))


def randomness() -> Iterator[Case]:
    chances = uniform(*HIDDEN, low=0, high=1)
    for name in ["RandomNormal", "RandomUniform"]:
        yield node(name, "", shape=HIDDEN, tolerance=ANY_VALUES)
    for name in ["Bernoulli", "RandomNormalLike", "RandomUniformLike"]:
        yield node(name, "", chances, tolerance=ANY_VALUES)
    training = [literal(0.1, f32), literal(True, boolean)]
    yield node("Dropout", "in training", chances, *training, tolerance=ANY_VALUES)
    for count in [1, 100]:
        logits = uniform(8, 32_000)
        yield node("Multinomial", f"of {count}", logits, sample_size=count, tolerance=ANY_VALUES)


def cases() -> Iterator[Case]:
    for family in [lookups, layouts, shapes, randomness]:
        yield from family()
