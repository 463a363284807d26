"""Values that a faster or a literal form of an operator would get wrong."""

import itertools
from fractions import Fraction

import headrace
import numpy as np
import pytest
from headrace import ops
from numpy.testing import assert_allclose, assert_array_equal
from text_models import DEVICE, build, check, f16, f32, f64, launches, load, normal

CONV = "g (float[1,c,h,w] x) => (y) { y = Conv<pads = [1,1,1,1]>(x, filters) }"


def convolve(x, filters):
    padded = np.pad(f64(x), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", windows, f64(filters), optimize=True)


def holes(channels=32, size=32):
    mask = np.ones((1, channels, size, size), f32)
    mask[..., 5:14, 3:22] = mask[..., 21:, 18:25] = 0
    return mask


def test_whole_filters_on_whole_numbers_give_whole_numbers():
    x, filters = np.rint(normal(1, 32, 32, 32) * 50), np.rint(normal(32, 32, 3, 3) * 9)
    check(build(CONV, filters=filters), {"x": x}, convolve(x, filters))


def test_one_whole_filter_among_learnt_ones_is_exact():
    filters = normal(32, 32, 3, 3)
    filters[7] = [[1, 0, -1], [2, 0, -2], [1, 0, -1]]
    (y,) = load(build(CONV, filters=filters)).run(None, {"x": holes()})
    assert_array_equal(y[:, 7], convolve(holes(), filters)[:, 7])


def test_a_count_is_divided_after_it_is_complete():
    text = "g (float[1,c,h,w] x) => (y) { s = Conv<pads = [1,1,1,1]>(x, ones)  y = Div(s, all) }"
    ones = np.ones((32, 32, 3, 3), f32)
    check(build(text, ones=ones, all=f32(288)), {"x": holes()}, f32(convolve(holes(), ones) / 288))


def test_a_product_of_whole_numbers_is_divided_after_it_is_complete():
    text = "g (float[n,4] x) => (y) { p = MatMul(x, w)  y = Div(p, nine) }"
    x, w = np.rint(normal(100, 4) * 20), np.rint(normal(4, 4, seed=1) * 5)
    check(build(text, w=w, nine=f32(9)), {"x": x}, x @ w / f32(9))


def test_a_slope_filter_in_eighths_gives_zero_on_a_flat_image():
    filters = f32(np.eye(32)[..., None, None] * [[1, 0, -1], [2, 0, -2], [1, 0, -1]] / 8)
    check(build(CONV, filters=filters), {"x": holes() * 77}, convolve(holes() * 77, filters))


def test_a_causal_convolution_does_not_see_the_rows_below():
    filters, x = normal(32, 32, 3, 3), normal(1, 32, 32, 32)
    filters[:, :, 2] = x[:, :, :9] = 0
    (y,) = load(build(CONV, filters=filters)).run(None, {"x": x})
    assert not y[:, :, :9].any()
    assert_allclose(y, convolve(x, filters), atol=1e-4)


def test_an_average_of_one_channel_is_not_moved_off_zero_by_another():
    filters = f32(np.eye(32)[..., None, None] * [[0, 0.2, 0], [0.2, 0.2, 0.2], [0, 0.2, 0]])
    x = np.maximum(normal(1, 32, 32, 32), 0)
    check(build(CONV, filters=filters), {"x": x}, convolve(x, filters), rtol=1e-6)


@pytest.mark.parametrize("outside", [0, 1e-6, 1e7])
def test_the_error_of_a_convolution_follows_the_values_in_its_own_window(outside):
    filters, x = normal(32, 32, 3, 3), normal(1, 32, 32, 32)
    x = f32(np.where(holes(), x, x * outside))
    model = build(CONV, filters=filters)
    if DEVICE == "cpu":
        assert "winograd convolution" in [each.kernel for each in launches(model, x=x.shape)]
    (y,) = load(model).run(None, {"x": x})
    assert np.all(np.abs(y - convolve(x, filters)) <= 5e-6 * convolve(abs(x), abs(filters)))


def test_an_average_of_ones_is_one():
    text = "g (float[1,1,9,9] x) => (y) { y = AveragePool<kernel_shape = [7,7]>(x) }"
    check(build(text), {"x": np.ones((1, 1, 9, 9), f32)}, np.ones((1, 1, 3, 3)))


def test_a_quotient_that_is_whole_is_not_floored_to_the_number_below():
    divisors = np.arange(1, 2049, dtype=f32)
    text = """g (float[n] a, float[n] b) => (y, z) {
        q = Div(a, b)  y = Floor(q)  s = Mul(b, b)  r = Sqrt(s)  z = Floor(r) }"""
    check(build(text), {"a": divisors * 7, "b": divisors}, np.full(2048, 7), divisors)


PLACES = {
    ("asymmetric", "floor"): lambda i, p, q: i * q // p,
    ("asymmetric", "ceil"): lambda i, p, q: -(-i * q // p),
    ("half_pixel", "round_prefer_ceil"): lambda i, p, q: (2 * i + 1) * q // (2 * p),
    ("half_pixel", "round_prefer_floor"): lambda i, p, q: -(-(2 * i + 1) * q // (2 * p)) - 1,
}


@pytest.mark.parametrize(("mapping", "rounding"), PLACES)
def test_nearest_resizing_reads_a_scale_as_the_fraction_that_it_stands_for(mapping, rounding):
    text = f"""g (float[1,1,600] x, float[3] scales) => (y) {{
        y = Resize<nearest_mode = "{rounding}", coordinate_transformation_mode = "{mapping}">
            (x, "", scales) }}"""
    session, x = load(build(text)), np.arange(600, dtype=f32).reshape(1, 1, 600)
    for scale in map(Fraction, ["1/3", "0.2", "0.8", "1.6", "0.6", "1.2", "2/3", "1/300", "7/3"]):
        (y,) = session.run(None, {"x": x, "scales": f32([1, 1, scale])})
        places = PLACES[mapping, rounding](np.arange(y.size), *scale.as_integer_ratio())
        assert_array_equal(y.ravel(), places.clip(0, 599), err_msg=str(scale))


def test_upsampling_does_so_too():
    text = "g (float[1,1,1,30] x) => (y) { y = Upsample<scales = [1.0, 1.0, 1.0, 1.6]>(x) }"
    x = np.arange(30, dtype=f32).reshape(1, 1, 1, 30)
    check(build(text, 7), {"x": x}, x[..., np.arange(48) * 5 // 8])


def transpose_convolve(x, filters, strides, dilations):
    sizes = [
        (length - 1) * stride + (size - 1) * dilation + 1
        for length, size, stride, dilation in zip(
            x.shape[2:], filters.shape[2:], strides, dilations, strict=True
        )
    ]
    y = np.zeros((len(x), filters.shape[1], *sizes))
    for place, tap in itertools.product(np.ndindex(x.shape[2:]), np.ndindex(filters.shape[2:])):
        output = np.multiply(place, strides) + np.multiply(tap, dilations)
        y[:, :, *output] += (x[:, :, *place, None] * filters[:, :, *tap]).sum(1)
    return y


@pytest.mark.parametrize(
    ("sizes", "strides", "dilations"),
    [
        ([3, 3], [2, 2], [1, 1]),
        ([1, 5], [3, 3], [1, 1]),
        ([3, 2], [2, 3], [2, 2]),
        ([7], [4], [6]),
        ([3, 2, 3], [2, 1, 2], [1, 2, 3]),
    ],
)
def test_a_transposed_convolution_keeps_an_infinity_to_its_own_outputs(sizes, strides, dilations):
    x, filters = normal(2, 2, *[3] * len(sizes)), normal(2, 3, *sizes)
    x[0, 0].flat[1], x[1, 1].flat[-1] = np.inf, np.nan
    text = f"""g (float[{",".join("n" * x.ndim)}] x) => (y) {{
        y = ConvTranspose<strides = {strides}, dilations = {dilations}>(x, filters) }}"""
    expected = transpose_convolve(x, filters, strides, dilations)
    check(build(text, filters=filters), {"x": x}, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(3,), (3, 3, 3)])
def test_a_batch_norm_that_is_not_spatial_applies_its_statistics_from_the_channels_on(shape):
    text = """g (float[2,3,3,3] x) => (y) {
        y = BatchNormalization<spatial = 0, epsilon = 0.0>(x, scale, bias, mean, variance) }"""
    x, names = normal(2, 3, 3, 3), ["scale", "bias", "mean", "variance"]
    lists = {name: abs(normal(*shape, seed=seed)) + 1 for seed, name in enumerate(names)}
    scale, bias, mean, variance = (
        each.reshape(shape + (1,) * (3 - len(shape))) for each in lists.values()
    )
    expected = (x - mean) / np.sqrt(variance) * scale + bias
    check(build(text, 7, **lists), {"x": x}, expected, atol=1e-5)


def written_out_atan2(name="float", dtype=f32, turn=np.pi, test="Less(x, zero)"):
    text = f"""g ({name}[n] y, {name}[n] x) => (angle) {{
        slope = Div(y, x)  a = Atan(slope)  above = Greater(y, zero)  left = {test}
        turn = CastLike(pi, x)  up = Add(a, turn)  down = Sub(a, turn)
        turned = Where(above, up, down)  angle = Where(left, turned, a) }}"""
    return build(text, zero=dtype(0), pi=f32(turn))


@pytest.mark.parametrize(("name", "dtype"), [("float", f32), ("float16", f16)])
def test_pytorchs_written_out_atan2_is_right_on_the_axes(name, dtype):
    y, x = dtype(np.meshgrid(*[[-2, -0.0, 0, 3, np.inf, np.nan]] * 2)).reshape(2, -1)
    rtol = 2 * np.finfo(dtype).eps
    check(written_out_atan2(name, dtype), {"y": y, "x": x}, np.arctan2(f64(y), f64(x)), rtol=rtol)


@pytest.mark.parametrize("constant", "yx")
def test_it_is_so_with_a_constant_coordinate_whose_test_was_folded(constant):
    point = {"y": f32([0, 0, 1, -1]), "x": f32([-1, 0, -1, -1])}
    expected, values = np.arctan2(point["y"], point["x"]), point.pop(constant)
    name, truths = ("above", values > 0) if constant == "y" else ("left", values < 0)
    test = "left = Less(x, zero)" if constant == "y" else "above = Greater(y, zero)"
    text = f"""g (float[4] {"".join(point)}) => (angle) {{
        slope = Div(y, x)  a = Atan(slope)  {test}  up = Add(a, pi)  down = Sub(a, pi)
        turned = Where(above, up, down)  angle = Where(left, turned, a) }}"""
    numbers = {"zero": f32(0), "pi": f32(np.pi), constant: values}
    check(build(text, **numbers, **{name: truths}), point, expected, rtol=1e-6)
    (other,) = load(build(text, **numbers, **{name: ~truths})).run(None, point)
    assert abs(other[3] - expected[3]) > 3


def test_a_form_that_only_resembles_atan2_is_computed_as_written():
    feeds = {"y": f32([0, 1]), "x": f32([-1, -1])}
    check(written_out_atan2(turn=3.14), feeds, [-3.14, 3.14 - np.pi / 4], rtol=1e-6)
    check(written_out_atan2(test="Less(y, zero)"), feeds, [0, -np.pi / 4], rtol=1e-6)


def test_atan2_has_its_gradient_on_the_axes():
    graph = headrace.load_onnx(written_out_atan2().SerializeToString())
    slopes = headrace.gradients(ops.sum(graph.value("angle")), [graph.value(n) for n in "yx"])
    results = graph.run({"y": f32([0, 2, 3]), "x": f32([-2, 0, 4])}, slopes)
    assert_allclose(list(results.values()), [[-0.5, 0, 0.16], [0, -0.5, -0.12]], rtol=1e-6)


@pytest.mark.parametrize(
    "one_hot",
    [
        "u = Unsqueeze(ids, last)  e = Equal(classes, u)  h = Cast<to = 1>(e)",
        "positive = Abs(ids)  h = OneHot(positive, depth, values)",
    ],
)
@pytest.mark.parametrize("corner", [1, np.inf])
def test_a_product_of_one_hot_rows_is_a_lookup_if_its_table_is_finite(one_hot, corner):
    table, ids = normal(5, 8), np.array([[4, 0, 5], [-7, 2, 2]])
    table[1, 1] = corner
    weights = {"last": [-1], "classes": np.arange(5), "depth": 5, "values": f32([0, 1]), "w": table}
    model = build(f"g (int64[b, n] ids) => (y) {{ {one_hot}  y = MatMul(h, w) }}", **weights)
    with np.errstate(invalid="ignore"):
        check(model, {"ids": ids}, f32(ids[..., None] == np.arange(5)) @ table)
    looks_up = any("gather" in each.kernel for each in launches(model, ids=ids.shape))
    assert looks_up == (corner == 1)


def test_any_byte_but_zero_is_true_as_in_the_masks_of_pillow():
    text = """g (bool[n] a, bool[n] b) => (places, real, half, whole, both, either, one, no, same) {
        places = NonZero(a)
        real = Cast<to = 1>(a)
        half = Cast<to = 10>(a)
        whole = Cast<to = 2>(a)
        both = And(a, b)
        either = Or(a, b)
        one = Xor(a, b)
        no = Not(a)
        same = Equal(a, b)
    }"""
    given = np.random.default_rng(0).choice(np.uint8([0, 0, 1, 2, 255]), (2, 40_003))
    a, b = given != 0
    feeds = dict(zip("ab", given.view(bool), strict=True))
    check(build(text), feeds, np.nonzero(a), a, a, a, a & b, a | b, a ^ b, ~a, a == b)
