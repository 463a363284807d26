"""The operators whose form or meaning was another before opset 7, and the experimental ones."""

import numpy as np
import pytest
from text_models import build, check, f32, normal

# Every axis has one size, so that a list that is applied along the wrong one still fits.
x, w = normal(3, 3, 3, 3), f32([1, 2, 3])
by_channel = w[:, None, None]
m = normal(3, 3)

CASES = [
    (6, "Add<broadcast = 1, axis = 1>(x, w)", x + by_channel),
    (6, "Sub<broadcast = 1>(x, w)", x - w),
    (1, "Mul<broadcast = 1, axis = 0, consumed_inputs = [0, 0]>(x, m)", x * m[..., None, None]),
    (6, "Div(x, x)", np.ones_like(x)),
    (1, "Pow<broadcast = 1, axis = 1>(x, w)", x**by_channel),
    (1, "Greater<broadcast = 1, axis = 1>(x, w)", x > by_channel),
    (1, "Less<broadcast = 1, axis = 2>(x, w)", x < w[:, None]),
    (6, "PRelu(x, w)", np.where(x < 0, x * by_channel, x)),
    (6, "Gemm<broadcast = 1>(m, m, w)", m @ m + w),
    (6, "Dropout<is_test = 1, ratio = 0.5>(x)", x),
    (
        6,
        "BatchNormalization<is_test = 1, epsilon = 0.0>(x, w, w, w, w)",
        (x - by_channel) * by_channel**0.5 + by_channel,
    ),
    (1, 'Cast<to = "INT32">(x)', x.astype(np.int32)),
    (1, "Concat(m, m)", np.hstack([m, m])),
    (1, "Reshape<shape = [0, -1]>(x)", x.reshape(3, 27)),
    (1, "Pad<paddings = [0, 1, 2, 0]>(m)", np.pad(m, [(0, 2), (1, 0)])),
    (1, "Tile(m, two, one)", np.tile(m, [1, 2])),
    (1, "Upsample<height_scale = 2.0, width_scale = 1.0>(x)", x.repeat(2, 2)),
    (1, "GlobalLpPool<p = 1.5>(x)", (abs(x) ** 1.5).sum((2, 3), keepdims=True) ** (1 / 1.5)),
    (1, "LpPool<p = 1.0, kernel_shape = [3, 3]>(x)", abs(x).sum((2, 3), keepdims=True)),
    (1, "Selu(x)", 1.0507 * np.where(x < 0, 1.6732 * np.expm1(x), x)),
    (1, "Clip<min = 0.0, consumed_inputs = [1]>(x)", x.clip(0)),
    (1, "ImageScaler<scale = 2.0, bias = [1.0, 2.0, 3.0]>(x)", 2 * x + by_channel),
    (1, "Crop<border = [1, 0, 0, 2]>(x)", x[..., :1, 1:]),
    (1, "Crop<border = [0, 1, 0, 0], scale = [2, 1]>(x)", x[..., 1:, :1]),
    (1, "Scale<scale = 2.0>(x)", 2 * x),
    (1, "Affine<alpha = 2.0, beta = 3.0>(x)", 2 * x + 3),
    (1, "ScaledTanh<alpha = 2.0, beta = 3.0>(x)", 2 * np.tanh(3 * x)),
    (1, "ParametricSoftplus<alpha = 2.0, beta = 3.0>(x)", 2 * np.logaddexp(0, 3 * x)),
    (9, "DynamicSlice(m, first, end, first)", m[:, 1:2]),
    (1, "MeanVarianceNormalization<across_channels = 1, normalize_variance = 0>(x)", x - x.mean()),
]
WEIGHTS = {"w": w, "m": m, "one": f32(1), "two": f32(2), "first": [1], "end": [2]}


@pytest.mark.parametrize(("opset", "node", "expected"), CASES, ids=[case[1] for case in CASES])
def test_an_operator_has_the_meaning_of_its_opset(opset, node, expected):
    model = build(f"g (float[3,3,3,3] x) => (y) {{ y = {node} }}", opset, ir=3, **WEIGHTS)
    check(model, {"x": x}, expected, rtol=2e-6, atol=1e-6)


def test_the_first_split_may_take_its_lengths_as_an_input():
    text = "g (float[3] x) => (a, b) { a, b = Split(x, lengths) }"
    check(build(text, 1, ir=3, lengths=f32([2, 1])), {"x": w}, [1, 2], [3])


def test_a_recurrent_layer_may_say_that_it_gives_its_sequence():
    text = "g (float[1,1,1] x) => (y) { y = RNN<hidden_size = 1, output_sequence = 1>(x, w, w) }"
    check(build(text, 1, ir=3, w=f32([[[2]]])), {"x": f32([[[1]]])}, [[[[np.tanh(2)]]]], rtol=1e-6)


def test_a_model_from_before_opsets_is_read_as_opset_1():
    model = build("g (float[3,3] x) => (y) { y = Concat(x, x) }", ir=2)
    del model.opset_import[:]
    check(model, {"x": m}, np.hstack([m, m]))
