"""Quantised networks reach the CPU's integer kernels, stay in bytes, and keep their values."""

from collections import Counter

import headrace
import ml_dtypes
import numpy as np
import pytest
from byte_networks import Network, random_network
from node_models import Fed, one_node
from numpy.testing import assert_allclose, assert_array_equal
from quantized_models import codes, dequantize, i8, i32, pack, quantize_dynamically, scales, u8
from text_models import build, check, f16, f32, f64, i64, launches, load, normal

BYTES = [u8, i8]


def planned(model, feeds):
    """Its launches, once it has given what its nodes give one by one."""
    check(model, feeds, *load(model, optimize=False).run(None, feeds))
    return launches(model, **{name: each.shape for name, each in feeds.items()})


def kernels(plan):
    return Counter(launch.kernel for launch in plan if launch.kernel != "copy")


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_networks_give_what_their_nodes_do(first):
    for seed in range(first, first + 100):
        model, feeds = random_network(seed)
        results = [load(model, optimize).run(None, feeds) for optimize in [True, False]]
        for actual, expected in zip(*results, strict=True):
            assert_array_equal(actual, expected, f"seed {seed}")


@pytest.mark.parametrize("activations", BYTES)
@pytest.mark.parametrize("weights", BYTES)
@pytest.mark.parametrize("declared", [None, ["n", 3, "h", "w"]])
def test_a_network_stays_in_bytes(activations, weights, declared):
    net = Network(0, activations, weights)
    q, node = net.quantized, net.node
    x = q(node("Relu", net.conv(net.input([2, 3, 16, 16], declared), 3, 16, (3, 3))))
    x = q(node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), x)
    y = q(net.conv(x, 16, 16, (3, 3), 16))
    y = q(node("Mul", y, q(node("Sigmoid", y))))
    y = q(node("Relu", q(node("Add", q(net.conv(y, 16, 16)), x))))
    y = q(node("Concat", y, q(net.conv(x, 16, 8)), axis=1))
    y = q(node("Flatten", q(node("GlobalAveragePool", y))))
    plan = planned(net.model(q(net.gemm(y, 24, 10))), net.feeds)
    fused = [(launch.kernel, launch.fused) for launch in plan]
    assert ("int8 depthwise convolution", "bias, requantisation, table") in fused
    assert ("int8 pointwise convolution", "bias, residual, requantisation, table") in fused
    # They quantise the input and the mean, and dequantise the result.
    assert kernels(plan)["elementwise"] == 3
    assert all(
        name.startswith("int8") or name in ["elementwise", "table"] for name in kernels(plan)
    )


@pytest.mark.parametrize("size", [(3,), (3, 3, 3)])
@pytest.mark.parametrize("known", [True, False])
def test_convolutions_over_one_axis_and_over_three(size, known):
    net = Network(1, i8, u8)
    shape = [2, 6, *[5] * len(size)]
    x = net.input(shape, None if known else ["n", 6, *"dhw"[: len(size)]])
    y = net.quantized(net.conv(x, 6, 8, size, 2, strides=[2] * len(size)))
    assert kernels(planned(net.model(y), net.feeds))["int8 direct convolution"] == 1


def test_large_images_go_through_a_chain():
    net = Network(2)
    x = net.input([4, 8, 256, 128])
    y = net.quantized(net.conv(net.quantized(net.conv(x, 8, 64)), 64, 64, (3, 3), 64))
    model = net.model(net.quantized(net.node("Add", net.quantized(net.conv(y, 64, 8)), x)))
    one_core = headrace.Context("cpu", threads=1)
    compiled = headrace.load_onnx(model.SerializeToString()).compile(one_core)
    assert "chained convolutions" in kernels(compiled.prepare().launches)
    (actual,) = compiled.run(net.feeds).values()
    assert_array_equal(actual, load(model, optimize=False).run(None, net.feeds)[0])


@pytest.mark.parametrize("x_type", BYTES)
@pytest.mark.parametrize("w_type", BYTES)
@pytest.mark.parametrize("wrap", [np.asarray, Fed])
def test_integer_operators_are_exact_with_constant_and_fed_weights(x_type, w_type, wrap):
    x, x_zero = codes(x_type, 2, 7, 700), codes(x_type)
    w, w_zero = codes(w_type, 700, 19), codes(w_type, 19)
    expected = (i64(x) - x_zero) @ (i64(w) - w_zero)
    model, feeds = one_node("MatMulInteger", Fed(x), wrap(w), Fed(x_zero), w_zero)
    check(model, feeds, expected)
    assert "int8 gemm" in kernels(planned(model, feeds))
    images, filters = x.transpose(0, 2, 1), w.T[:, :, None]
    model, feeds = one_node("ConvInteger", Fed(images), wrap(filters), x_zero, w_zero)
    check(model, feeds, expected.transpose(0, 2, 1))
    assert "int8 pointwise convolution" in kernels(planned(model, feeds))


@pytest.mark.parametrize("x_type", BYTES)
@pytest.mark.parametrize("w_type", BYTES)
@pytest.mark.parametrize("wrap", [np.asarray, Fed])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "in_bytes"),
    [
        ((3, 33, 301), (3, 301, 35), True),
        ((2, 1, 40, 32), (3, 32, 64), True),
        ((32, 34), (1, 34, 32), True),
        ((3, 2, 40), (3, 40, 40), False),
        ((0, 32, 32), (1, 32, 32), False),
    ],
)
def test_batches_of_integer_products_are_exact(x_type, w_type, wrap, x_shape, w_shape, in_bytes):
    x, x_zero = codes(x_type, *x_shape), codes(x_type)
    w, w_zero = codes(w_type, *w_shape, seed=1), codes(w_type, seed=2)
    sums = (i64(x) - x_zero) @ (i64(w) - w_zero)
    model, feeds = one_node("MatMulInteger", Fed(x), wrap(w), Fed(x_zero), wrap(w_zero))
    check(model, feeds, sums)
    assert ("int8 pointwise convolution" in kernels(planned(model, feeds))) == in_bytes
    one, step = f32(1), f32(8192)
    model, feeds = one_node("QLinearMatMul", Fed(x), one, x_zero, wrap(w), one, w_zero, step, i8(0))
    check(model, feeds, np.clip(np.rint(f32(sums) / step), -128, 127))
    assert ("int8 pointwise convolution" in kernels(planned(model, feeds))) == in_bytes


def test_a_batch_of_integer_products_may_have_free_sizes():
    model = build("g (uint8[b,m,k] x, int8[b,k,n] w) => (y) { y = MatMulInteger(x, w) }")
    for batch, size in [(2, 40), (5, 33), (3, 4)]:
        feeds = {"x": codes(u8, batch, size, 48), "w": codes(i8, batch, 48, size)}
        check(model, feeds, i64(feeds["x"]) @ i64(feeds["w"]))
        assert ("int8 pointwise convolution" in kernels(planned(model, feeds))) == (size >= 32)


def test_a_bias_cancels_a_large_sum_exactly():
    x, w = np.full((1, 2001, 1), 255, u8), np.full((2, 2001, 1), 127, i8)
    bias = i32([1, 3]) - 2001 * 255 * 127
    one = f32(1)
    check(
        *one_node("QLinearConv", Fed(x), one, u8(0), w, one, i8(0), one, u8(0), bias), [[[1], [3]]]
    )


def test_dynamic_projections_quantise_once_and_share_one_product():
    text = "g (float[2,5,64] x) => (y0, y1, y2) { q, s, z = DynamicQuantizeLinear(x) "
    weights, x, expected = {"heads": i64([2, 5, 4, 8])}, normal(2, 5, 64), []
    for i in range(3):
        text += f"""p{i} = MatMulInteger(q, w{i}, z, z{i}) f{i} = Cast<to=1>(p{i})
            t{i} = Mul(s, s{i}) m{i} = Mul(f{i}, t{i}) a{i} = Add(b{i}, m{i})
            y{i} = Reshape(a{i}, heads) """
        w, scale, zero = codes(u8, 64, 32, seed=i), scales(32, seed=i), codes(u8, 32, seed=i)
        weights |= {f"w{i}": w, f"s{i}": scale, f"z{i}": zero, f"b{i}": normal(32, seed=i)}
        y = quantize_dynamically(x) @ dequantize(w, scale, zero) + weights[f"b{i}"]
        expected.append(y.reshape(2, 5, 4, 8))
    model = build(text + "}", **weights)
    check(model, {"x": x}, *expected, atol=1e-4)
    assert kernels(launches(model)) == {"quantisation range": 1, "elementwise": 1, "int8 gemm": 1}


def compiled_with(model, precision):
    executable = headrace.load_onnx(model.SerializeToString()).compile(
        headrace.Context("cpu"), precision=precision
    )
    return executable, kernels(executable.prepare().launches)


@pytest.mark.parametrize(
    ("level", "precision", "rounds"),
    [(0, "full", False), (3, "bf16", False), (4, "full", True), (0, "int8", True)],
)
def test_the_input_of_blocks_is_rounded_only_where_that_is_allowed(level, precision, rounds):
    weights, scale, x = codes(u8, 40, 64) % 16, scales(40, 2), normal(9, 64)
    model = build(
        f"""g (float[9,64] x) => (float[9,40] y) {{ y = com.microsoft.MatMulNBits
            <K=64, N=40, bits=4, block_size=32, accuracy_level={level}>(x, b, s) }}""",
        b=pack(weights, 4).reshape(40, 2, 16),
        s=scale,
    )
    executable, names = compiled_with(model, getattr(headrace.Precision, precision))
    assert names == {"int8 block gemm" if rounds else "block gemm": 1}
    error = np.abs(executable.run({"x": x})["y"] - x @ dequantize(weights, scale, 8, 1, 32).T).max()
    assert 1e-4 < error < 2e-2 if rounds else error < 1e-5


def test_bf16_rounds_both_factors_where_it_is_faster():
    x, w = normal(1, 64, 6, 6), normal(48, 64, 1, 1)
    model = build("g (float[1,64,6,6] x) => (float[1,48,6,6] y) { y = Conv(x, w) }", w=w)
    executable, names = compiled_with(model, headrace.Precision.bf16)
    if "bf16 pointwise convolution" not in names:
        pytest.skip("bf16 is not faster than f32 on this processor")
    x_rounded, w_rounded = (f64(each.astype(ml_dtypes.bfloat16)) for each in [x, w])
    expected = np.einsum("nchw,oc->nohw", x_rounded, w_rounded[:, :, 0, 0])
    assert_allclose(executable.run({"x": x})["y"], expected, atol=1e-4)
    assert compiled_with(model, headrace.Precision.full)[1] == {"pointwise convolution": 1}


@pytest.mark.parametrize(
    ("op", "x", "w"), [("MatMul", "3,256", (256, 64)), ("Conv", "1,32,20,20", (32, 32, 3, 3))]
)
def test_weights_in_f16_stay_in_16_bits(op, x, w):
    model = build(f"g (float16[{x}] x) => (float16[] y) {{ y = {op}(x, w) }}", w=f16(normal(*w)))
    assert load(model).executable.prepare().constant_bytes == 2 * np.prod(w)


def test_attention_is_found_behind_a_flattened_softmax():
    model = build(
        """g (float[2,3,5,8] q, float[2,3,8,5] k, float[2,3,5,8] v) => (float[2,3,5,8] y) {
            s = MatMul(q, k) shape = Shape(s) flat = Flatten<axis=3>(s) p = Softmax<axis=-1>(flat)
            r = Reshape(p, shape) y = MatMul(r, v) }"""
    )
    feeds = {"q": normal(2, 3, 5, 8), "k": normal(2, 3, 8, 5), "v": normal(2, 3, 5, 8, seed=1)}
    check(model, feeds, *load(model, optimize=False).run(None, feeds), atol=1e-5)
    assert kernels(launches(model)) == {"attention": 1}


@pytest.mark.parametrize(
    ("op", "gates"), [("RNN", 1), ("GRU<linear_before_reset=1>", 3), ("LSTM", 4)]
)
def test_recurrent_weights_in_f16_stay_in_16_bits(op, gates):
    w, r = (f16(normal(1, gates * 64, k) / 8) for k in [32, 64])
    model = build(
        f"g (float16[3,2,32] x) => (float16[3,1,2,64] y) {{ y = {op}(x, w, r) }}", w=w, r=r
    )
    feeds = {"x": f16(normal(3, 2, 32))}
    check(model, feeds, *load(model, optimize=False).run(None, feeds), atol=1e-3)
    assert load(model).executable.prepare().constant_bytes < 1.1 * (w.nbytes + r.nbytes)


def test_a_product_of_blocks_with_a_constant_is_folded_rightly():
    a, w, scale = normal(3, 64), codes(i8, 64, 70), scales(70)
    model = build(
        "g (float e) => (y) { d = DequantizeLinear(w, s) p = MatMul(a, d) y = Add(p, e) }",
        a=a,
        w=w,
        s=scale,
    )
    check(model, {"e": np.zeros((), f32)}, a @ dequantize(w, scale), atol=1e-4)
    assert kernels(launches(model)) == {"elementwise": 1}


@pytest.mark.parametrize("quantized", [False, True])
def test_a_compact_recurrent_layer_with_a_constant_is_folded_rightly(quantized):
    x = normal(3, 1, 8)
    if quantized:
        w, r, scale, zero = codes(u8, 1, 8, 256), codes(u8, 1, 64, 256), f32([0.002]), u8([120])
        op, rest = (
            "com.microsoft.DynamicQuantizeLSTM",
            [w, r, *[None] * 5, scale, zero, scale, zero],
        )
    else:
        op, x, rest = "LSTM", f16(x), [f16(normal(1, 256, k) / 8) for k in [8, 64]]
    fed, feeds = one_node(op, Fed(x), *rest, hidden_size=64)
    folded, _ = one_node(op, x, *rest, hidden_size=64)
    assert_allclose(
        load(folded).run(None, {})[0], load(fed).run(None, feeds)[0], atol=1e-3, equal_nan=False
    )


def test_a_table_keeps_the_rank_that_a_constant_gives():
    model = build(
        """g (uint8[5] x, int64[n] shape) => (y) { a = Reshape(x, shape) d = DequantizeLinear(a, s)
            m = Mul(d, c) y = QuantizeLinear(m, s) }""",
        c=f32([[[2]]]),
        s=f32(0.5),
    )
    check(model, {"x": u8([0, 1, 2, 100, 200]), "shape": i64([5])}, [[[0, 2, 4, 200, 255]]])


def test_a_product_in_floats_does_not_wrap_however_deep():
    model = build(
        """g (uint8[1,34000] x) => (y) { a = DequantizeLinear(x, s) b = DequantizeLinear(w, s)
            y = MatMul(a, b) }""",
        w=np.full((34000, 2), 255, u8),
        s=f32(1),
    )
    check(model, {"x": np.full((1, 34000), 255, u8)}, [[34000 * 255.0**2] * 2], rtol=1e-4)


def test_weights_that_are_quantised_again_reach_the_kernel():
    net = Network(3)
    x = net.input([4, 32])
    weights, _ = net.layer(x, (32, 8), 1)
    again = net.quantized(net.node("Identity", weights))
    assert "int8 gemm" in kernels(planned(net.model(net.node("MatMul", x, again)), net.feeds))


@pytest.mark.parametrize("dtype", BYTES)
def test_nan_is_quantised_to_the_lowest_code(dtype):
    lowest = np.iinfo(dtype).min
    check(*one_node("QuantizeLinear", Fed(f32([np.nan, 1])), f32(1), dtype(9)), [lowest, 10])
    x, w, one = Fed(codes(u8, 1, 4)), codes(i8, 4, 1), f32(1)
    check(
        *one_node("QLinearMatMul", x, f32(np.nan), u8(0), w, one, i8(0), one, dtype(9)), [[lowest]]
    )


def test_rows_of_blocks_do_not_depend_on_the_workers():
    model = build(
        "g (float[7,1024] x) => (y) { d = DequantizeLinear(w, s) y = MatMul(x, d) }",
        w=codes(i8, 1024, 64),
        s=scales(64),
    )
    graph = headrace.load_onnx(model.SerializeToString())
    one, two = (
        graph.compile(headrace.Context("cpu", threads=count)).run({"x": normal(7, 1024)})["y"]
        for count in [1, 2]
    )
    assert_array_equal(one, two)
