"""Operators that work along an axis: reductions, scans, norms, losses and selection."""

from collections.abc import Iterator

import numpy as np
from vocabulary import (
    FEATURES,
    HIDDEN,
    Array,
    Case,
    Operand,
    Random,
    constant,
    f16,
    f32,
    f64,
    flags,
    i32,
    i64,
    integers,
    literal,
    node,
    positive,
    u8,
    uniform,
    weights,
)

LOGITS = (16, 128_000)
CLASS_MAPS = (1, 21, 256, 256)


def reductions() -> Iterator[Case]:
    for name in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum"]:
        x = uniform(1024, 1024, low=0.9, high=1.1)
        yield node(f"Reduce{name}", "of rows", x, literal([1]))
        yield node(f"Reduce{name}", "of columns", x, literal([0]))
    yield node("ReduceSumSquare", "", uniform(*HIDDEN), literal([2]))
    yield node("ReduceSum", "of everything", positive(*HIDDEN))
    yield node("ReduceMean", "for each channel", positive(8, 64, 48, 48), literal([0, 2, 3]))
    for name in ["ReduceMax", "ReduceSum"]:
        yield node(name, "of triples", uniform(1_000_000, 3), literal([1]))
        yield node(name, "over points", positive(1_000_000, 3), literal([0]), tolerance=1e-3)
    for dtype in [f16, f64, i32, i64]:
        yield node("ReduceSum", str(dtype), integers(*HIDDEN, dtype=dtype, high=2), literal([2]))
    for dtype in [u8, i32, i64, f64]:
        yield node("ReduceMax", str(dtype), integers(*HIDDEN, dtype=dtype), literal([2]))
    yield node("ArgMax", "of a vocabulary", uniform(*LOGITS), axis=1)
    yield node("ArgMax", "of classes", uniform(25_200, 80), axis=1)
    yield node("ArgMax", "of channels", uniform(*CLASS_MAPS), axis=1)
    yield node("ArgMax", "int32", integers(1024, 1024, dtype=i32), axis=1)
    yield node("ArgMin", "", uniform(1024, 1024), axis=1)
    yield node("Hardmax", "", uniform(1024, 1024))

    yield node("CumSum", "of one row", positive(1_000_000), literal(0))
    yield node("CumSum", "of rows", uniform(1024, 1024), literal(1))
    yield node("CumSum", "of columns", uniform(1024, 1024), literal(0))
    yield node("CumSum", "int64", integers(1024, 1024), literal(1))
    yield node("CumProd", "", uniform(4096, 256, low=0.9, high=1.1), literal(1), opset=26)
    yield node("LogCumSumExp", "", uniform(256, 256), axis=1, opset=29)


def norms() -> Iterator[Case]:
    for name in ["LogSoftmax", "Softmax"]:
        yield node(name, "of a vocabulary", uniform(*LOGITS))
        yield node(name, "of scores", uniform(4, 12, 128, 128))
        yield node(name, "of channels", uniform(*CLASS_MAPS), axis=1)
        yield node(name, "of pairs", uniform(500_000, 2))
    for dtype in [f16, f64]:
        yield node("Softmax", str(dtype), uniform(*HIDDEN, dtype=dtype))
    for dtype in [f32, f16, f64]:
        affine = [weights(1024, dtype=dtype)] * 2
        x, loose = uniform(*HIDDEN, dtype=dtype), 1e-6 if dtype == f64 else None
        yield node("LayerNormalization", str(dtype), x, *affine, tolerance=loose)
    yield node("RMSNormalization", "", uniform(*HIDDEN), weights(1024), opset=23)
    yield node("SimplifiedLayerNormalization", "", uniform(*HIDDEN), weights(1024))
    yield node("LpNormalization", "", uniform(*HIDDEN))

    maps, affine = uniform(*FEATURES), [weights(64)] * 2
    yield node("BatchNormalization", "", maps, *affine, weights(64), constant(positive(64)))
    yield node("InstanceNormalization", "", maps, *affine)
    yield node("MeanVarianceNormalization", "", maps)
    yield node(
        "GroupNormalization", "", uniform(1, 320, 64, 64), *[weights(320)] * 2, num_groups=32
    )
    yield node("LRN", "", uniform(1, 96, 55, 55), size=5)
    for name in ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]:
        yield node(name, "", positive(1024, 1000), integers(1024, high=1000))


def boxes(count: int) -> Operand:
    def make(random: Random) -> Array:
        centres, halves = random.uniform(32, 608, (1, count, 2)), random.uniform(3, 32, (count, 2))
        return np.concatenate([centres - halves, centres + halves], axis=2, dtype=f32)

    return Operand(make)


def selection() -> Iterator[Case]:
    for count, rows, length in [
        (1, 1, 128_000),
        (50, 8, 128_000),
        (10, 1, 1_000_000),
        (300, 1, 672_000),
        (2, 65_536, 8),
        (20, 1024, 1024),
        (2000, 1, 200_000),
        (128_000, 1, 128_000),
    ]:
        detail = f"{count} of {rows}x{length}"
        yield node("TopK", detail, uniform(rows, length), literal([count]), outputs=2)
    yield node("TopK", "int64", integers(64, 10_000, high=10**9), literal([10]), outputs=2)
    for classes, count, most, least in [(80, 8400, 100, 0.99), (1, 25_200, 300, 0.25)]:
        limits = [literal([most]), literal([0.5], f32), literal([least], f32)]
        scores = uniform(1, classes, count, low=0, high=1)
        yield node("NonMaxSuppression", f"{classes}x{count}", boxes(count), scores, *limits)
    limits = [literal([10_000]), literal([0.5], f32)]
    yield node("NonMaxSuppression", "keeping all", boxes(10_000), positive(1, 1, 10_000), *limits)
    yield node("Unique", "of many values", integers(200_000, high=1_000_000), outputs=4)
    yield node("Unique", "of few values", integers(200_000, high=50), outputs=4)
    yield node("Unique", "of rows", integers(50_000, 3, high=20), axis=0, outputs=4)
    yield node("Compress", "of rows", uniform(100_000, 16), flags(100_000), axis=0)
    yield node("Compress", "of elements", uniform(1_000_000), flags(1_000_000))
    yield node("NonZero", "of half", flags(1024, 1024))
    yield node("NonZero", "of few", flags(1024, 1024, share=0.01))


def cases() -> Iterator[Case]:
    for family in [reductions, norms, selection]:
        yield from family()
