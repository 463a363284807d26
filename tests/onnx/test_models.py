"""What the node cases leave out: functions, nested graphs, long inputs and random numbers."""

from pathlib import Path

import headrace
import numpy as np
import onnx
import pytest
from headrace import backend
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

random = np.random.default_rng(1)
LIGHT = sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx"))


def parse(text):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 21, "local" : 1]>' + text)


def run_node(op, inputs, outputs=1, **attributes):
    names = [f"in{index}" if each is not None else "" for index, each in enumerate(inputs)]
    node = helper.make_node(op, names, [f"out{index}" for index in range(outputs)], **attributes)
    return backend.run_node(node, [each for each in inputs if each is not None])


def noise(*shape):
    return random.standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_the_light_models_give_their_outputs(path):
    session = headrace.InferenceSession(path, device="cpu")
    (given,) = session.get_inputs()
    count = np.prod(given.shape)
    image = (np.arange(count).reshape(given.shape) / count).astype(np.float32)
    expected = numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    assert_allclose(session.run(None, {given.name: image})[0], expected, rtol=1e-3, atol=1e-7)


FUNCTIONS = """
<domain: "local", opset_import: ["" : 21]>
Leak <slope: float = 0.5> (x, bound) => (y) {
  leaked = LeakyRelu <alpha: float = @slope> (x)
  y = Clip (leaked, , bound)
}
<domain: "local", opset_import: ["" : 21, "local" : 1]>
Twice <factor> (x) => (y) {
  once = local.Leak <slope: float = @factor> (x)
  y = local.Leak (once)
}
"""


def test_functions_take_attributes_defaults_and_inputs_that_are_left_out():
    model = parse(
        """g (float[2] x, float top) => (float[2] a, float[2] b, float[2] c) {
          a = local.Twice <factor = 0.25> (x)
          b = local.Twice (x)
          c = local.Leak (x, top)
        }"""
        + FUNCTIONS
    )
    results = backend.run_model(model, [np.float32([-8, 3]), np.float32(1)])
    assert_array_equal(results, [[-1, 3], [-2, 3], [-4, 1]])


def test_a_function_that_calls_itself_is_refused():
    model = parse(
        """g (float x) => (float y) { y = local.Again (x) }
        <domain: "local", opset_import: ["local" : 1]> Again (x) => (y) { y = local.Again (x) }"""
    )
    with pytest.raises(headrace.InvalidArgumentError, match="Again calls itself"):
        backend.prepare(model)


def test_what_is_unsupported_is_listed_from_functions_and_branches():
    model = parse(
        """g (float x, bool c) => (float y) {
          inner = local.Outer (x)
          y = If (c) <then_branch = t () => (float a) { a = local.Second (inner) },
                      else_branch = e () => (float b) { b = Neg (x) }>
        }
        <domain: "local", opset_import: ["local" : 1]> Outer (x) => (y) { y = local.First (x) }"""
    )
    with pytest.raises(headrace.UnsupportedError, match=r"(?s)local\.First.*local\.Second"):
        backend.prepare(model)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_branch_that_is_wrong_for_the_rank_fails_only_if_it_is_taken(optimize):
    model = parse(
        """g (float[2] x, bool c) => (float[2] y) {
          y = If (c) <then_branch = t () => (float[2] a) { a = Transpose <perm = [1, 0]> (x) },
                      else_branch = e () => (float[2] b) { b = Neg (x) }>
        }"""
    )
    prepared = backend.prepare(model, optimize=optimize)
    assert_array_equal(prepared.run([np.float32([1, 2]), np.False_])[0], [-1, -2])
    with pytest.raises(headrace.InvalidArgumentError, match="Transpose"):
        prepared.run([np.float32([1, 2]), np.True_])


def test_a_loop_in_a_branch_reads_values_from_around_both():
    model = parse(
        """g (float[2] x, int64 n, bool c) => (float[2] y) {
          y = If (c) <then_branch = t () => (float[2] a) {
                a = Loop (n, , x) <body = b (int64 i, bool go, float[2] s) => (on, next) {
                  on = Identity (go)
                  next = Mul (s, x)
                }>
              }, else_branch = e () => (float[2] other) { other = Neg (x) }>
        }"""
    )
    prepared = backend.prepare(model)
    assert_array_equal(prepared.run([np.float32([2, 3]), np.int64(3), np.True_])[0], [16, 81])
    assert_array_equal(prepared.run([np.float32([2, 3]), np.int64(2**60), np.False_])[0], [-2, -3])


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_padded_sequence_gives_what_it_gives_alone(op, gates):
    x, lengths = noise(5, 3, 4), np.int32([5, 2, 3])
    weights = [noise(2, gates * 6, 4), noise(2, gates * 6, 6), noise(2, gates * 12)]
    options = {"direction": "bidirectional", "hidden_size": 6}
    steps, last = run_node(op, [x, *weights, lengths], 2, **options)
    for row, length in enumerate(lengths):
        alone = run_node(op, [x[:length, [row]], *weights], 2, **options)
        assert_allclose(steps[:length, :, [row]], alone[0], atol=1e-5)
        assert_allclose(last[:, [row]], alone[1], atol=1e-5)
        assert not steps[length:, :, row].any()


@pytest.mark.parametrize(("steps", "batch"), [(7, 1), (1, 9), (0, 2), (3, 0)])
@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_the_kernel_of_a_recurrent_layer_gives_what_its_loop_does(op, gates, steps, batch):
    states = ["h", "c"][: 1 + (op == "LSTM")]
    weights = {"w": noise(2, gates * 70, 4), "r": noise(2, gates * 70, 70) / 8}
    weights["b"] = noise(2, gates * 140)
    feeds = {"x": noise(steps, batch, 4), **{name: noise(2, batch, 70) for name in states}}
    outputs = ["y", *(f"last_{name}" for name in states)]
    options = {"direction": "bidirectional", "hidden_size": 70}
    options |= {"linear_before_reset": 1} if op == "GRU" else {}
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *weights, "", *states], outputs, **options)],
        "layer",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 3) for name in feeds],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    loaded, cpu = headrace.load_onnx(model.SerializeToString()), headrace.Context("cpu")
    tuned, written_out = loaded.compile(cpu), loaded.compile(cpu, optimize=False)

    shapes = {name: array.shape for name, array in feeds.items()}
    kernels = [launch.kernel for launch in tuned.prepare(shapes).launches]
    assert kernels.count(op.lower()) == (2 if batch else 0)
    assert not written_out.prepare(shapes).complete
    actual, expected = tuned.run(feeds), written_out.run(feeds)
    for name in outputs:
        assert_allclose(actual[name], expected[name], atol=1e-5, strict=True)

    with pytest.raises(headrace.Error, match="an initial state must be f32"):
        tuned.run(feeds | {"h": noise(2, batch + 1, 70)})


@pytest.mark.parametrize("length", [1, 400, 1024, 1031, 2 * 263])
def test_long_and_prime_transforms_agree_with_numpy(length):
    x = noise(2, length, 2)
    expected = np.fft.fft(x[..., 0] + 1j * x[..., 1])
    (y,) = run_node("DFT", [x])
    assert_allclose(y[..., 0] + 1j * y[..., 1], expected, atol=1e-5 * np.abs(expected).max())
    (half,) = run_node("DFT", [x[..., :1].copy()], onesided=1)
    (back,) = run_node("DFT", [half, np.int64(length)], onesided=1, inverse=1)
    assert_allclose(back, x[..., :1], atol=1e-4)


def test_integer_products_are_exact_beyond_the_digits_of_a_float():
    a = random.integers(200, 256, (3, 1500)).astype(np.uint8)
    b = random.integers(-128, -100, (1500, 5)).astype(np.int8)
    (y,) = run_node("MatMulInteger", [a, b, np.uint8(1), np.int8(127)])
    assert_array_equal(y, (a.astype(np.int64) - 1) @ (b.astype(np.int64) - 127))


@pytest.mark.parametrize("a_shape", [(301,), (2, 7, 301), (0, 301)])
@pytest.mark.parametrize("zero_shape", [(), (70,)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_matrix_of_bytes_is_packed_once_and_multiplied_as_bytes(dtype, zero_shape, a_shape):
    def any_bytes(shape):
        return random.integers(0, 256, shape, np.uint8).view(dtype)

    a, weights = any_bytes(a_shape), {"b": any_bytes((301, 70)), "a_zero": any_bytes(())}
    weights["b_zero"] = any_bytes(zero_shape)
    element = helper.np_dtype_to_tensor_dtype(a.dtype)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", *weights], ["y"])],
        "product",
        [helper.make_tensor_value_info("a", element, [None] * a.ndim)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.INT32, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])
    loaded, cpu = headrace.load_onnx(model.SerializeToString()), headrace.Context("cpu")
    tuned, written_out = loaded.compile(cpu), loaded.compile(cpu, optimize=False)

    kernels = [launch.kernel for launch in tuned.prepare({"a": a_shape}).launches]
    to_unsigned = ["elementwise"] if dtype == np.int8 else []
    product = "int8 gemv" if a.ndim == 1 else "int8 gemm"
    assert kernels == ([*to_unsigned, product] if a.size else [])
    left, right = a.astype(np.int32), weights["b"].astype(np.int32)
    expected = (left - weights["a_zero"]) @ (right - weights["b_zero"])
    for each in (tuned, written_out):
        assert_array_equal(each.run({"a": a})["y"], expected, strict=True)
    with pytest.raises(headrace.Error, match="inner sizes differ"):
        tuned.run({"a": a[..., 1:]})


def test_random_numbers_repeat_only_with_a_seed():
    prepared = backend.prepare(
        parse(
            """g (int64 n) => (float[9] seeded, float[9] free, float[9] other, float[2,9] steps) {
              seeded = RandomNormal <shape = [9], seed = 3.0> ()
              free = RandomNormal <shape = [9]> ()
              other = RandomNormal <shape = [9]> ()
              steps = Loop (n, ) <body = b (int64 i, bool go) => (bool go, float[9] each) {
                each = RandomUniform <shape = [9], seed = 3.0> ()
              }>
            }"""
        )
    )
    first, second = (prepared.run([np.int64(2)]) for _ in range(2))
    assert_array_equal(first[0], second[0])
    assert_array_equal(first[3], second[3])
    for a, b in [(first[1], second[1]), (first[1], first[2]), first[3]]:
        assert not np.isin(a, b).any()


def test_random_numbers_have_their_distributions():
    like = np.zeros(200_000, np.float32)
    (normal,) = run_node("RandomNormalLike", [like], mean=2.0, scale=3.0, seed=1.0)
    assert_allclose(np.percentile(normal, [2.275, 50, 84.13]), [-4, 2, 5], atol=0.06)
    assert abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.01
    (uniform,) = run_node("RandomUniformLike", [like], low=-1.0, high=3.0, seed=1.0)
    assert_allclose(np.percentile(uniform, [0, 25, 100]), [-1, 0, 3], atol=0.02)
    assert_allclose(run_node("Bernoulli", [like + 0.3], seed=1.0)[0].mean(), 0.3, atol=0.005)
    logits = np.float32([[0, -np.inf, np.log(3), -np.inf]])
    (classes,) = run_node("Multinomial", [logits], sample_size=40_000, seed=1.0)
    assert_allclose(np.bincount(classes[0]) / 40_000, [0.25, 0, 0.75], rtol=0.04)
    dropped, kept = run_node("Dropout", [like + 3, np.float32(0.25), np.True_], 2, seed=1)
    assert_array_equal(dropped, kept * 4)
    assert_allclose(kept.mean(), 0.75, atol=0.005)


@pytest.mark.parametrize("optimize", [True, False])
def test_constants_in_a_branch_that_is_not_taken_are_not_run(optimize):
    model = parse(
        """g (float[2] x, bool c) => (y, z) <int64 far = {3}, int64 endless = {999999999999999}> {
          sizes = Shape (x)
          y, z = If (c) <then_branch = t () => (a, b) {
                a = Gather (sizes, far)
                b = Loop (endless, , far) <body = b (i, go, s) => (go, next) { next = Neg (s) }>
              }, else_branch = e () => (d, f) { d = Neg (far) f = Abs (far) }>
        }"""
    )
    prepared = backend.prepare(model, optimize=optimize)
    assert_array_equal(prepared.run([np.float32([1, 2]), np.False_]), [-3, 3])


def test_a_loop_ends_by_its_bodys_condition_and_takes_its_step_as_declared():
    model = parse(
        """g (int64[1] last) => (steps) {
          steps = Loop ("", "") <body = b (int64[1] i, bool go) => (on, each) {
            on = Less (i, last)
            each = Concat <axis = 0> (i, last)
          }>
        }"""
    )
    assert_array_equal(backend.run_model(model, [np.int64([1])])[0], [[0, 1], [1, 1]])


def test_attention_broadcasts_a_mask_of_one_key_in_opset_23():
    q = noise(1, 1, 3, 4)
    node = helper.make_node("Attention", ["q", "q", "q", "mask"], ["y"])
    (y,) = backend.run_node(node, {"q": q, "mask": np.ones((3, 1), bool)}, opset_version=23)
    assert_allclose(y, run_node("Attention", [q, q, q])[0], atol=1e-6)


def test_transposed_convolutions_pad_and_dilate_as_specified():
    x = np.float32([[[1, 2]]])
    (y,) = run_node("ConvTranspose", [x, x[..., :1]], strides=[3], auto_pad="SAME_UPPER")
    assert_array_equal(y.ravel(), [0, 1, 0, 0, 2, 0])
    (y,) = run_node("ConvTranspose", [np.float32([[[np.inf, 1]]]), x], dilations=[3])
    assert_array_equal(y.ravel(), [np.inf, 1, 0, np.inf, 2])


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("NegativeLogLikelihoodLoss", [noise(3, 4), np.int64([0, 1])]),
        ("RNN", [noise(3, 1, 2), noise(2, 4, 2), noise(2, 4, 4)]),
        ("RNN", [noise(3, 1, 2), noise(1, 4, 2), noise(1, 4, 4), None, np.int32([9])]),
        ("ReverseSequence", [noise(3, 1), np.int64([-1])]),
        ("DFT", [noise(1, 4, 1), np.int64(0)]),
    ],
)
def test_inputs_that_do_not_fit_are_errors(op, inputs):
    with pytest.raises(headrace.InvalidArgumentError, match=op):
        run_node(op, inputs)
