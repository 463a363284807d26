"""The operators of com.microsoft, at the sizes of small encoders and image models."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import starmap
from typing import Any

import onnx
from vocabulary import (
    FEATURES,
    HIDDEN,
    Case,
    Feeds,
    Operand,
    Random,
    constant,
    f32,
    fed,
    flags,
    i8,
    i32,
    integers,
    literal,
    node,
    positive,
    u8,
    uniform,
    weights,
)

WIDTH, HEADS = 384, 12
TOKENS, CHANNELS_LAST = (4, 128, WIDTH), (1, 64, 64, 256)
# Two right results in bytes may be one step apart.
ROUNDED = 2e-2


def contrib(operator: str, *operands: Operand | None, detail: str = "", **attributes: Any) -> Case:
    return node(f"com.microsoft.{operator}", detail, *operands, **attributes)


def ones(*shape: int) -> Operand:
    return integers(*shape, dtype=i32, low=1, high=2)


def layers() -> Iterator[Case]:
    hidden, gain = uniform(*HIDDEN), weights(HIDDEN[-1])
    for operator in ["Gelu", "QuickGelu"]:
        yield contrib(operator, hidden)
    for operator in ["BiasGelu", "FastGelu", "BiasSplitGelu"]:
        yield contrib(operator, hidden, gain)
    yield contrib("BiasAdd", hidden, gain, hidden)
    yield contrib("SkipLayerNormalization", hidden, hidden, gain, gain, gain)
    yield contrib("SkipSimplifiedLayerNormalization", hidden, hidden, gain)
    image, scale = uniform(*CHANNELS_LAST), weights(CHANNELS_LAST[-1])
    yield contrib("GroupNorm", image, scale, scale, groups=32, activation=1)
    yield contrib("SkipGroupNorm", image, scale, scale, image, groups=32, activation=1)

    tokens, matrix = uniform(*TOKENS), weights(WIDTH, 4 * WIDTH)
    yield contrib("FusedGemm", uniform(512, WIDTH), matrix, weights(4 * WIDTH), activation="Relu")
    yield contrib("GemmFastGelu", tokens, matrix, weights(4 * WIDTH))
    heads = uniform(4, HEADS, 128, 32)
    for operator in ["FusedMatMul", "TransposeMatMul"]:
        yield contrib(operator, heads, heads, transB=1, alpha=0.25)


def attention() -> Iterator[Case]:
    tokens, mask, bias = uniform(*TOKENS), ones(*TOKENS[:2]), weights(3 * WIDTH)
    yield contrib("Attention", tokens, weights(WIDTH, 3 * WIDTH), bias, mask, num_heads=HEADS)
    yield contrib("MultiHeadAttention", tokens, tokens, tokens, bias, mask, num_heads=HEADS)
    keys, lengths = uniform(1, 256, 128), (fed([255], i32), fed(256, i32))
    grouped: dict[str, Any] = {"outputs": 3, "num_heads": 6, "kv_num_heads": 2}
    prompt = uniform(1, 256, WIDTH), keys, keys, None, None
    yield contrib("GroupQueryAttention", *prompt, *lengths, **grouped)
    yield contrib("RelativePositionBias", weights(32, HEADS), fed(256), fed(256), max_distance=128)
    angles = weights(512, 32)
    yield contrib("RotaryEmbedding", uniform(*HIDDEN), fed([0]), angles, angles)
    ids = integers(32, 128, dtype=i32, high=8000), integers(32, 128, dtype=i32, high=2)
    shapes = [(8000, WIDTH), (512, WIDTH), (2, WIDTH), (WIDTH,), (WIDTH,)]
    tables = [weights(*shape) for shape in shapes]
    yield contrib("EmbedLayerNormalization", *ids, *tables, ones(32, 128), outputs=2)
    compact = [constant(octets(*shape)) for shape in shapes]
    scales, zeros = [literal(0.01, f32)] * 5, [literal(128, u8)] * 5
    embedding = *ids, *compact, ones(32, 128), *scales, *zeros
    yield contrib("QEmbedLayerNormalization", *embedding, outputs=2)


def octets(*shape: int) -> Operand:
    return integers(*shape, dtype=u8, high=256)


def small_weights(*shape: int) -> Operand:
    """Of 7 bits, since ONNX Runtime's sums saturate on some processors."""
    return constant(integers(*shape, dtype=i8, low=-64, high=64))


def quantised_products() -> Iterator[Case]:
    step, middle, zero = literal(0.002, f32), literal(128, u8), literal(0, i8)
    matrix, bias = small_weights(WIDTH, 4 * WIDTH), weights(4 * WIDTH)
    result = literal(0.004, f32), middle
    rows = octets(512, WIDTH), step, middle
    yield contrib(
        "DynamicQuantizeMatMul", uniform(*TOKENS), matrix, step, zero, bias, tolerance=ROUNDED
    )
    yield contrib("MatMulIntegerToFloat", octets(*TOKENS), matrix, step, step, middle, zero, bias)
    yield contrib("QGemm", *rows, matrix, step, zero, None, *result, tolerance=ROUNDED)
    projection = small_weights(WIDTH, 3 * WIDTH), weights(3 * WIDTH), step, step
    yield contrib("QAttention", octets(*TOKENS), *projection, None, middle, zero, num_heads=HEADS)

    blocks: dict[str, Any] = {"K": 1024, "N": 2048, "block_size": 32}
    scales = constant(positive(2048 * 32))
    for count in [1, 128]:
        x, detail = uniform(count, 1024), f"of {count} rows"
        packed = constant(octets(2048, 32, 16))
        yield contrib("MatMulNBits", x, packed, scales, detail=detail, bits=4, **blocks)
    packed = constant(octets(1024 * 1024))
    yield contrib("MatMulBnb4", uniform(128, 1024), packed, scales, quant_type=1, **blocks)
    table = constant(octets(8000, 256)), integers(2048, high=8000), constant(positive(8000, 16))
    yield contrib("GatherBlockQuantized", *table, block_size=32)


def quantised_elements() -> Iterator[Case]:
    scale = literal(0.03, f32), literal(120, u8)
    image = octets(*FEATURES), *scale
    yield contrib("QuantizeLinear", uniform(*FEATURES), *scale, tolerance=ROUNDED)
    yield contrib("DequantizeLinear", *image)
    result = literal(0.05, f32), literal(100, u8)
    for operator in ["QLinearAdd", "QLinearMul"]:
        yield contrib(operator, *image, *image, *result, tolerance=ROUNDED)
    for operator in ["QLinearLeakyRelu", "QLinearSigmoid"]:
        yield contrib(operator, *image, *result, tolerance=ROUNDED)
    yield contrib(
        "QLinearGlobalAveragePool", *image, *result, detail="of planes", tolerance=ROUNDED
    )
    yield contrib("QLinearConcat", *result, *image, *image, axis=1, tolerance=ROUNDED)
    yield contrib("QLinearWhere", flags(*FEATURES), *image, *image, *result, tolerance=ROUNDED)
    chances = octets(8192, 128), *scale, literal(1 / 256, f32), literal(0, u8)
    yield with_attribute(contrib("QLinearSoftmax", *chances, axis=-1, tolerance=0.1), opset=13)


def with_attribute(case: Case, **attributes: int) -> Case:
    """For an attribute whose name is one of `node`'s own arguments."""

    def build(random: Random) -> tuple[onnx.ModelProto, Feeds]:
        model, feeds = case.build(random)
        model.graph.node[0].attribute.extend(
            starmap(onnx.helper.make_attribute, attributes.items())
        )
        return model, feeds

    return replace(case, build=build)


def cases() -> Iterator[Case]:
    for family in [layers, attention, quantised_products, quantised_elements]:
        yield from family()
