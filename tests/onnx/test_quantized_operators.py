"""Operators on bytes, against what their numbers stand for in float64."""

from typing import Any

import headrace
import numpy as np
import pytest
from node_models import Fed, one_node
from quantized_models import (
    Array,
    codes,
    dequantize,
    i8,
    i32,
    quantize,
    quantize_dynamically,
    scales,
    u8,
)
from text_models import DEVICE, check, f16, f32, f64, i64, load, normal, sigmoid, softmax

MS = "com.microsoft."
SCALE, OTHER_SCALE, RESULT_SCALE = f32(0.0213), f32(0.0171), f32(0.0377)
either_sign = pytest.mark.parametrize("dtype", [u8, i8])
per_tensor_or_column = pytest.mark.parametrize("per_column", [False, True])


def zero_point(dtype: Any, offset: int) -> Any:
    return dtype(offset + (128 if dtype == u8 else 0))


def check_bytes(node: Any, exact: Array, scale: Any, zero: Any) -> None:
    """Only a number that is all but midway between two steps may round the other way."""
    model, feeds = node
    low, high = (quantize(exact + side * 1e-3 * scale, scale, zero) for side in (-1, 1))
    for optimize in [True, False] if DEVICE == "cpu" else [True]:
        (y,) = load(model, optimize).run(None, feeds)
        assert (y.dtype, y.shape) == (zero.dtype, exact.shape)
        assert np.all((low <= y) & (y <= high)), f"optimize={optimize}"


@either_sign
@pytest.mark.parametrize(("op", "formula"), [("QLinearAdd", np.add), ("QLinearMul", np.multiply)])
@pytest.mark.parametrize("shape", [(2, 5, 7), (5, 1)])
def test_two_operands_broadcast(dtype: Any, op: str, formula: Any, shape: Any) -> None:
    a, b = codes(dtype, 2, 5, 7), codes(dtype, *shape, seed=1)
    za, zb, zy = (zero_point(dtype, offset) for offset in (3, -9, 5))
    node = one_node(MS + op, Fed(a), SCALE, za, Fed(b), OTHER_SCALE, zb, RESULT_SCALE, zy)
    exact = formula(dequantize(a, SCALE, za), dequantize(b, OTHER_SCALE, zb))
    check_bytes(node, exact, RESULT_SCALE, zy)


@either_sign
def test_zero_points_that_are_left_out_are_0(dtype: Any) -> None:
    a, b = codes(dtype, 40), codes(dtype, 40, seed=1)
    node = one_node(MS + "QLinearAdd", Fed(a), SCALE, None, b, OTHER_SCALE, None, RESULT_SCALE)
    check_bytes(node, dequantize(a, SCALE) + dequantize(b, OTHER_SCALE), RESULT_SCALE, dtype(0))


@either_sign
@pytest.mark.parametrize(
    ("op", "attributes", "formula"),
    [
        ("QLinearSigmoid", {}, sigmoid),
        ("QLinearLeakyRelu", {"alpha": 0.25}, lambda x: np.maximum(x, x / 4)),
        ("QLinearSoftmax", {"opset": 13, "axis": 1}, lambda x: softmax(x, 1)),
        ("QLinearSoftmax", {"opset": 11, "axis": 1}, lambda x: softmax(x, (1, 2))),
        ("QLinearSoftmax", {"opset": 11}, softmax),
    ],
)
def test_activations(dtype: Any, op: str, attributes: Any, formula: Any) -> None:
    x, zx, scale, zy = (
        codes(dtype, 4, 8, 8),
        zero_point(dtype, 7),
        f32(1 / 256),
        zero_point(dtype, -100),
    )
    node = one_node(MS + op, Fed(x), SCALE, zx, scale, zy, **attributes)
    check_bytes(node, formula(dequantize(x, SCALE, zx)), scale, zy)


@either_sign
def test_concat_and_where_requantise_each_part(dtype: Any) -> None:
    a, b = codes(dtype, 3, 9), codes(dtype, 3, 9, seed=1)
    za, zb, zy = (zero_point(dtype, offset) for offset in (3, -9, 5))
    parts = [Fed(a), SCALE, za, Fed(b), OTHER_SCALE, zb]
    floats = [dequantize(a, SCALE, za), dequantize(b, OTHER_SCALE, zb)]
    node = one_node(MS + "QLinearConcat", RESULT_SCALE, zy, *parts, axis=-1)
    check_bytes(node, np.concatenate(floats, -1), RESULT_SCALE, zy)
    flags = normal(9) > 0
    node = one_node(MS + "QLinearWhere", Fed(flags), *parts, RESULT_SCALE, zy)
    check_bytes(node, np.where(flags, *floats), RESULT_SCALE, zy)


@either_sign
@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("image", [(6, 8), (20, 37)])
def test_average_pools(dtype: Any, channels_last: int, image: tuple[int, int]) -> None:
    def laid_out(array: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(array, 1, -1)) if channels_last else array

    x, zx, zy = codes(dtype, 2, 5, *image), zero_point(dtype, 20), zero_point(dtype, -3)
    inputs = [Fed(laid_out(x)), SCALE, zx, OTHER_SCALE, zy]
    floats = dequantize(x, SCALE, zx)
    node = one_node(MS + "QLinearGlobalAveragePool", *inputs, channels_last=channels_last)
    check_bytes(node, laid_out(floats.mean((2, 3), keepdims=True)), OTHER_SCALE, zy)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    for counted, fill in [(0, np.nan), (1, 0)]:
        padded = np.pad(floats, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
        taps = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
        node = one_node(
            MS + "QLinearAveragePool",
            *inputs,
            channels_last=channels_last,
            count_include_pad=counted,
            **window,
        )
        check_bytes(node, laid_out(np.nanmean(taps, (4, 5))), OTHER_SCALE, zy)


def weights(dtype: Any, k: int, n: int, per_column: bool, seed: int = 0) -> Any:
    """The bytes, scales and zero points, and the matrix that they stand for."""
    shape = (n,) if per_column else ()
    parts = (
        codes(dtype, k, n, seed=seed),
        scales(*shape, seed=seed),
        codes(dtype, *shape, seed=seed + 1),
    )
    return *parts, dequantize(*parts)


@pytest.mark.parametrize(("a_type", "b_type"), [(u8, u8), (u8, i8), (i8, i8)])
@per_tensor_or_column
@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm(a_type: Any, b_type: Any, per_column: bool, transposed: int) -> None:
    a, za, bias = codes(a_type, 5, 300), zero_point(a_type, 4), i32(normal(19) * 9000)
    b, sb, zb, matrix = weights(b_type, 300, 19, per_column)
    exact = 0.5 * (dequantize(a, SCALE, za) @ matrix + bias * f64(SCALE) * sb)
    a, b = (np.ascontiguousarray(x.T) if transposed else x for x in (a, b))
    inputs = [Fed(a), SCALE, za, b, sb, zb, bias]
    attributes = {"transA": transposed, "transB": transposed, "alpha": 0.5}
    check(*one_node(MS + "QGemm", *inputs, **attributes), exact, rtol=1e-6)
    scale, zy = f32(0.4), zero_point(a_type, -2)
    check_bytes(one_node(MS + "QGemm", *inputs, scale, zy, **attributes), exact, scale, zy)


@either_sign
@per_tensor_or_column
def test_products_that_give_floats(dtype: Any, per_column: bool) -> None:
    b, sb, zb, matrix = weights(dtype, 70, 19, per_column)
    a, x, bias = codes(u8, 2, 3, 70), normal(2, 3, 70), normal(19)
    node = one_node(MS + "MatMulIntegerToFloat", Fed(a), b, Fed(SCALE), sb, Fed(u8(99)), zb, bias)
    check(*node, dequantize(a, SCALE, 99) @ matrix + bias, atol=1e-4)
    node = one_node(MS + "DynamicQuantizeMatMul", Fed(x), b, sb, zb, bias)
    check(*node, quantize_dynamically(x) @ matrix + bias, atol=1e-4)


def test_an_integer_product_in_f16_does_not_overflow_before_it_is_scaled() -> None:
    a, b, scale = np.full((2, 64), 255, u8), np.full((64, 3), 127, i8), f16(1 / 64)
    node = one_node(MS + "MatMulIntegerToFloat", Fed(a), b, scale, scale)
    check(*node, np.full((2, 3), 255 * 127 / 64), rtol=1e-3)


KEYS = np.arange(7)
MASKS = {
    "none": (None, np.ones((2, 1, 7), bool)),
    "lengths": (i32([7, 4]), i32([[[7]], [[4]]]) > KEYS),
    "ends and starts": (
        i32([7, 5, 2, 0]),
        (i32([[[7]], [[5]]]) > KEYS) & (i32([[[2]], [[0]]]) <= KEYS),
    ),
    "keys": (i32([KEYS != 3, KEYS < 6]), np.array([[KEYS != 3], [KEYS < 6]])),
    "queries and keys": (i32(normal(2, 4, 7) > -0.8), normal(2, 4, 7) > -0.8),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("causal", "dtype"), [(0, i8), (1, u8)])
def test_attention_with_a_past(mask: str, causal: int, dtype: Any) -> None:
    (given, allowed), x, past = MASKS[mask], codes(u8, 2, 4, 10), normal(2, 2, 3, 3, 8)
    (w, sw, zw, matrix), bias, sx = weights(dtype, 10, 72, dtype == i8), normal(72), f32(0.002)
    projected = (dequantize(x, sx, 120) @ matrix + bias).reshape(2, 4, 3, 3, 8)
    q, *new = projected.transpose(2, 0, 3, 1, 4)
    k, v = present = np.concatenate([past, new], 3)
    scores = q @ k.mT / np.sqrt(8) + np.where(allowed, 0, -10000)[:, None]
    if causal:
        scores = np.where(np.tri(4, 7, 3), scores, -np.inf)
    y = (softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(2, 4, 24)
    inputs = [
        Fed(x),
        w,
        bias,
        sx,
        sw,
        None if given is None else Fed(given),
        u8(120),
        zw,
        Fed(past),
    ]
    node = one_node(MS + "QAttention", *inputs, outputs=2, num_heads=3, unidirectional=causal)
    check(*node, y, present, atol=1e-4)


def test_attention_reaches_the_fused_kernel() -> None:
    x, (w, sw, _, _) = codes(i8, 1, 6, 16), weights(i8, 16, 48, False)
    model, feeds = one_node(
        MS + "QAttention", Fed(u8(x)), w, normal(48), f32(0.001), sw, num_heads=2, scale=0.125
    )
    projected = dequantize(u8(x), f32(0.001)) @ dequantize(w, sw) + normal(48)
    q, k, v = projected.reshape(6, 3, 2, 8).transpose(1, 2, 0, 3)
    check(model, feeds, (softmax(q @ k.mT / 8) @ v).transpose(1, 0, 2).reshape(1, 6, 16), atol=1e-4)
    launches = load(model).executable.prepare({"x0": x.shape}).launches
    assert any("attention" in each.kernel for each in launches)


@either_sign
@pytest.mark.parametrize("whole", [True, False])
def test_embeddings_with_their_norm(dtype: Any, whole: bool) -> None:
    ids, segments, mask = (
        i32([[3, 0, 9], [1, 1, 4]]),
        i32([[0, 1, 1], [0, 0, 1]]),
        i32([[1, 1, 1], [1, 1, 0]]),
    )
    shapes = [(10, 12), (5, 12), (2, 12), (12,), (12,)]
    parts = [
        (codes(dtype, *s, seed=i), scales(seed=i), zero_point(dtype, i))
        for i, s in enumerate(shapes)
    ]
    words, places, kinds, gamma, beta = (dequantize(*each) for each in parts)
    total = words[ids] + places[:3] + whole * kinds[segments]
    y = (total - total.mean(-1, keepdims=True)) / total.std(-1, keepdims=True) * gamma + beta
    if not whole:
        parts[2] = (None, None, None)
    tensors, factors, zeros = zip(*parts, strict=True)
    fed_segments, fed_mask = (Fed(segments), Fed(mask)) if whole else (None, None)
    inputs = [Fed(ids), fed_segments, *tensors, fed_mask, *factors, *zeros]
    node = one_node(MS + "QEmbedLayerNormalization", *inputs, outputs=2)
    check(*node, y, whole * mask.sum(1), atol=1e-4)


@either_sign
@per_tensor_or_column
@pytest.mark.parametrize("units", [5, 100])
def test_lstm_quantises_its_input(dtype: Any, per_column: bool, units: int) -> None:
    """The CPU rounds the state of a large layer too."""
    x, bias = normal(4, 2, 6) / 4, normal(2, 8 * units) / 4
    w, r = ([weights(dtype, k, 4 * units, per_column, seed) for seed in (1, 3)] for k in (6, units))
    y = np.zeros((4, 2, 2, units))
    for direction, steps in enumerate([range(4), range(3, -1, -1)]):
        sums = quantize_dynamically(x) @ w[direction][3] + bias[direction].reshape(2, -1).sum(0)
        hidden = cell = np.zeros((2, units))
        for step in steps:
            admit, show, keep, new = np.split(sums[step] + hidden @ r[direction][3], 4, -1)
            cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(new)
            y[step, direction] = hidden = sigmoid(show) * np.tanh(cell)
    (w, sw, zw, _), (r, sr, zr, _) = (map(np.stack, zip(*each, strict=True)) for each in (w, r))
    inputs = [Fed(x), w, r, bias, None, None, None, None, sw, zw, sr, zr]
    node = one_node(
        MS + "DynamicQuantizeLSTM", *inputs, hidden_size=units, direction="bidirectional"
    )
    check(*node, y, atol=1e-4 if units == 5 else 0.1)
    (actual,) = load(node[0]).run(None, node[1])
    assert np.linalg.norm(actual - y) < 0.02 * np.linalg.norm(y)
    if units == 100 and DEVICE == "cpu":
        assert load(node[0]).executable.prepare({"x0": x.shape}).constant_bytes < 2.5 * r.size


@pytest.mark.parametrize("channels", [8, 200, 1100])
def test_convolutions_of_bytes_sum_exactly(channels: int) -> None:
    """Long sums are above what an f32 counts exactly, and the bias takes nearly all off."""
    x, w = codes(u8, 1, channels, 4, 4) | 0xE0, codes(u8, 3, channels, 3, 3) | 0xE0
    zw = u8([0, 1, 2])
    taps = np.lib.stride_tricks.sliding_window_view(i64(x) - 1, (3, 3), (2, 3))
    sums = np.einsum("bcyxij,ocij->boyx", taps, i64(w) - zw.reshape(3, 1, 1, 1))
    check(*one_node("ConvInteger", Fed(x), w, u8(1), zw), sums)
    one, bias = f32(1), i32(100 - sums[0, :, 0, 0])
    node = one_node("QLinearConv", Fed(x), one, u8(1), w, f32([1] * 3), zw, one, u8(0), bias)
    check(*node, np.clip(sums + bias.reshape(3, 1, 1), 0, 255))


def test_the_domain_has_its_own_quantize_and_dequantize() -> None:
    x, scale, zero = normal(3, 4) * 300, scales(4), np.int16([5, -5, 0, 9])
    steps = np.clip(np.rint(x / scale) + zero, -32768, 32767).astype(np.int16)
    check(*one_node(MS + "QuantizeLinear", Fed(x), scale, zero, axis=1), steps)
    node = one_node(MS + "DequantizeLinear", Fed(steps), scale, zero, axis=1)
    check(*node, dequantize(steps, scale, zero), rtol=1e-6)


BYTES, ZERO = Fed(codes(u8, 2, 4, 6)), u8(0)
ATTENTION = [BYTES, codes(i8, 6, 12), normal(12), SCALE, SCALE]


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("QLinearSigmoid", [Fed(normal(2)), SCALE, ZERO, SCALE], {}, "input 1 must be u8 or i8"),
        ("QLinearSigmoid", [BYTES, scales(4), ZERO, SCALE], {}, r"one scale .* got \[4\]"),
        (
            "QLinearConcat",
            [SCALE, ZERO, BYTES, SCALE, ZERO, BYTES],
            {"axis": 0},
            "input 7 is missing",
        ),
        ("QGemm", [BYTES, SCALE, ZERO, codes(u8, 6, 3), SCALE, ZERO], {}, "A must have rank 2"),
        ("DynamicQuantizeMatMul", [Fed(normal(2, 5)), codes(u8, 6, 3), SCALE], {}, "inner sizes"),
        ("QAttention", [*ATTENTION, i32([1, 2, 3])], {"num_heads": 2}, r"mask \[3\] does not fit"),
        ("QAttention", ATTENTION, {"num_heads": 2, "do_rotary": 1}, "QAttention with do_rotary"),
        ("QLinearReduceMean", [BYTES], {}, "the operator com.microsoft.QLinearReduceMean"),
    ],
)
def test_errors_name_their_cause(op: str, inputs: Any, attributes: Any, message: str) -> None:
    model, feeds = one_node(MS + op, *inputs, **attributes)
    with pytest.raises(headrace.Error, match=message):
        load(model).run(None, feeds)
