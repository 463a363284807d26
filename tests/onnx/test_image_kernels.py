"""The CPU's kernels for images and recurrent layers, at sizes that reach each of their paths.

Each is compared with the operator's decomposition, which runs when optimisation is off, or where
that runs the same kernel, with NumPy.
"""

import itertools

import headrace
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from text_models import build, check, f16, f32, f64, i64, launches, load, normal

LAYOUTS = pytest.mark.parametrize("channels_last", [False, True])


class Single:
    """A model of one node. Its first operand is fed, and the others are constants."""

    def __init__(self, op, x, *rest, channels_last=False, outputs=1, fed=(), **attributes):
        names = ["x", *(f"in{i}" if each is not None else "" for i, each in enumerate(rest, 1))]
        results = [f"out{i}" for i in range(outputs)]
        nodes = [helper.make_node(op, names, results, **attributes)]
        arrays = {
            name: np.asarray(each) for name, each in zip(names, [x, *rest], strict=True) if name
        }
        if channels_last:
            arrays["turned"] = np.ascontiguousarray(np.moveaxis(arrays.pop("x"), 1, -1))
            order = [0, x.ndim - 1, *range(1, x.ndim - 1)]
            nodes.insert(0, helper.make_node("Transpose", ["turned"], ["x"], perm=order))
            # A graph's own output would be made row-major from the start.
            nodes[-1].output[0] = "inner"
            back = {"perm": [0, *range(2, x.ndim), 1]}
            nodes.append(helper.make_node("Transpose", ["inner"], ["out0"], **back))
        self.channels_last = channels_last
        self.feeds = {name: arrays.pop(name) for name in ["x", "turned", *fed] if name in arrays}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in self.feeds.items()
        ]
        weights = [numpy_helper.from_array(each, name) for name, each in arrays.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in results]
        graph = helper.make_graph(nodes, op, inputs, outputs, weights)
        opsets = [helper.make_opsetid("", 22)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, session):
        first, *others = session.run(None, self.feeds)
        return [np.moveaxis(first, -1, 1) if self.channels_last else first, *others]

    def check(self, kernel, *expected, tolerance=1e-5):
        """That kernel runs, and gives the same bits on one thread and on three."""
        sessions = [
            headrace.InferenceSession(
                self.model.SerializeToString(), headrace.SessionOptions(intra_op_num_threads=count)
            )
            for count in [1, 3]
        ]
        plan = sessions[0].executable.prepare({name: a.shape for name, a in self.feeds.items()})
        assert kernel is None or kernel in [launch.kernel for launch in plan.launches]
        expected = expected or self.run(load(self.model, optimize=False))
        for alone, shared, wanted in zip(*map(self.run, sessions), expected, strict=True):
            assert_array_equal(alone, shared)
            assert alone.shape == wanted.shape
            assert_allclose(f64(alone), f64(wanted), tolerance, tolerance)


def spiked(*shape):
    """Noise with a NaN and both infinities."""
    x = normal(*shape)
    x.flat[np.random.default_rng(1).choice(x.size, 3)] = [np.nan, np.inf, -np.inf]
    return x


RESIZES = [
    ((2, 3, 19, 23), (2, 3, 41, 50)),
    ((1, 21, 9, 7), (1, 21, 20, 5)),
    ((1, 2, 70, 301), (1, 2, 9, 33)),
    ((1, 3, 5, 6000), (1, 3, 5, 9001)),
    ((1, 2, 9, 20_000), (1, 2, 13, 20_000)),
    ((1, 40, 3, 700), (1, 40, 4, 450)),
    ((2, 3, 4, 5, 9), (3, 2, 7, 9, 17)),
    ((1, 1, 1, 1), (1, 1, 3, 9)),
]


@LAYOUTS
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("shape", "sizes"), RESIZES)
def test_a_resize_matches_its_decomposition(shape, sizes, mode, channels_last):
    for more in [{}, {"antialias": 1, "exclude_outside": 1}][: 1 + (mode != "nearest")]:
        operands = spiked(*shape), None, None, i64(sizes)
        Single("Resize", *operands, mode=mode, channels_last=channels_last, **more).check(
            "resample"
        )


@LAYOUTS
@pytest.mark.parametrize("channels", [3, 12, 37])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, f16, np.int32, i64, f64, bool])
def test_a_resize_keeps_each_type(dtype, channels, channels_last):
    x = np.random.default_rng(0).integers(0, 256, (1, channels, 9, 11)).astype(dtype)
    operands = x, None, f32([1, 1, 2, 4])
    Single("Resize", *operands, channels_last=channels_last).check("resample", tolerance=0)
    if dtype in (np.uint8, np.int8, np.int16):
        # These weights leave every sum exact, so ties round alike.
        case = Single("Resize", *operands, mode="linear", channels_last=channels_last)
        case.check("resample", tolerance=0)


def test_a_cubic_resize_of_bytes_clamps_its_overshoot():
    x = np.tile(np.uint8([0, 0, 255, 255]), (1, 1, 4, 8))
    Single("Resize", x, None, f32([1, 1, 1, 2]), mode="cubic").check("resample", tolerance=0)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("region", [(0.1, -0.7, 0.8, 1.9), (1.2, 0.9, -0.3, 0.2), (2, 3, 4, 5)])
def test_a_region_may_be_reversed_or_lie_outside(region, mode):
    operands = normal(1, 2, 12, 40), f32(region), None, i64([9, 31])
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    Single("Resize", *operands, mode=mode, axes=[2, 3], **options).check("resample")


def windows_of(x, fill, kernel_shape, strides, pads, dilations, outputs):
    """Each tap's view of the padded image. What a last window has beyond the padding is 0."""
    count = len(kernel_shape)
    x = np.pad(
        x, [(0, 0)] * 2 + list(zip(pads[:count], pads[count:], strict=True)), constant_values=fill
    )
    x = np.pad(x, [(0, 0)] * 2 + [(0, s) for s in strides], constant_values=min(fill, 0))
    for tap in itertools.product(*map(range, kernel_shape)):
        steps = zip(tap, dilations, strides, outputs, strict=True)
        yield x[(..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in steps))]


def window(size, stride, pads, dilation=1):
    lists = [[each] * len(size) if np.isscalar(each) else each for each in (stride, dilation)]
    return {"kernel_shape": size, "strides": lists[0], "pads": pads, "dilations": lists[1]}


POOLS = [
    ((2, 1, 30, 70), window([9, 9], 1, [4, 4, 4, 4])),
    ((1, 3, 21, 90), window([3, 3], 2, [1, 0, 1, 2])),
    ((1, 5, 17, 200), window([2, 11], [3, 9], [0, 3, 1, 5])),
    ((1, 2, 15, 33), window([3, 2], [1, 3], [2, 1, 0, 1], [2, 5])),
    ((1, 20, 19, 37), window([7, 7], 1, [3, 3, 3, 3])),
    ((3, 2, 9000), window([25], 2, [12, 12])),
    ((1, 2, 9, 10, 41), window([3, 2, 3], 2, [1, 0, 1, 1, 1, 0])),
]


@LAYOUTS
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(("shape", "options"), POOLS)
def test_a_separable_pool_matches_its_windows(shape, options, ceil_mode, channels_last):
    x = spiked(*shape)

    def pool(op, x=x, **more):
        return Single(op, x, ceil_mode=ceil_mode, channels_last=channels_last, **options, **more)

    case = pool("MaxPool")
    outputs = case.run(load(case.model))[0].shape[2:]

    def over_windows(combine, values, fill):
        with np.errstate(invalid="ignore"):
            return combine(list(windows_of(f64(values), fill, outputs=outputs, **options)), axis=0)

    case.check("separable pool", over_windows(np.max, x, -np.inf), tolerance=0)
    for padded in [0, 1]:
        means = over_windows(np.sum, x, 0) / over_windows(np.sum, np.ones(shape), padded)
        pool("AveragePool", count_include_pad=padded).check("separable pool", means)
    pool("LpPool", p=2).check(None, np.sqrt(over_windows(np.sum, x * x, 0)))
    pool("MaxPool", f64(x)).check(None, over_windows(np.max, x, -np.inf), tolerance=0)
    levels = np.uint8(np.abs(normal(*shape)) * 50)
    pool("MaxPool", levels).check(None, over_windows(np.max, levels, 0), tolerance=0)


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize(("shape", "options"), POOLS)
def test_the_first_of_equal_maxima_gives_the_index(shape, options, storage_order):
    x = np.round(spiked(*shape))
    x[0, 0, :5] = -np.inf
    case = Single("MaxPool", x, outputs=2, ceil_mode=1, storage_order=storage_order, **options)
    case.check("places of maxima", tolerance=0)


@pytest.mark.parametrize(
    ("shape", "options"), [*POOLS, ((1, 2, 32, 48), window([16, 16], 16, [0] * 4))]
)
def test_col2im_matches_its_decomposition(shape, options):
    options = dict(options)
    block, count = options.pop("kernel_shape"), len(shape) - 2
    padded = i64(shape[2:]) + options["pads"][:count] + options["pads"][count:]
    windows = (padded - (i64(block) - 1) * options["dilations"] - 1) // options["strides"] + 1
    columns = spiked(shape[0], shape[1] * np.prod(block), np.prod(windows))
    Single("Col2Im", columns, i64(shape[2:]), i64(block), **options).check("col2im")


@LAYOUTS
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("shape", [(2, 3, 9, 13), (1, 133, 6, 1), (1, 20, 40, 50), (2, 9, 4, 5, 6)])
def test_grid_sampling_matches_its_decomposition(shape, mode, padding, channels_last):
    count = len(shape) - 2
    grid = normal(shape[0], *[7, 21, 2][:count], count)
    grid.flat[[3, 20, 41]] = [np.nan, 50, -1]
    for aligned in [0, 1]:
        options = {"mode": mode, "padding_mode": padding, "align_corners": aligned, "fed": ["in1"]}
        case = Single("GridSample", normal(*shape), grid, channels_last=channels_last, **options)
        case.check("sample", tolerance=1e-4)


def test_a_pixel_outside_the_image_hides_an_infinity_at_its_edge():
    x, grid = np.full((1, 1, 2, 2), np.inf, f32), f32([[[[3, 0], [np.inf, 0], [0, 0]]]])
    Single("GridSample", x, grid).check("sample", f32([[[[0, 0, np.inf]]]]))


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_region_alignment_gives_each_channel_what_it_would_alone(mode):
    x, regions = spiked(2, 35, 9, 11), f32([[1, 2, 8, 7.5], [-3, -3, 4, 14], [5, 5, 5, 5]])
    options = {"mode": mode, "output_height": 3, "output_width": 2}
    cases = [Single("RoiAlign", x[:, [i]], regions, i64([1, 0, 1]), **options) for i in range(35)]
    expected = np.concatenate([case.run(load(case.model))[0] for case in cases], 1)
    Single("RoiAlign", x, regions, i64([1, 0, 1]), **options).check("region alignment", expected)


def convolution(x, filters, bias, groups, options):
    count = x.ndim - 2
    padded = i64(x.shape[2:]) + options["pads"][:count] + options["pads"][count:]
    reach = (i64(filters.shape[2:]) - 1) * options["dilations"] + 1
    outputs = (padded - reach) // options["strides"] + 1
    taps = f64(filters).reshape(groups, len(filters) // groups, filters.shape[1], -1)
    total = 0
    for tap, view in enumerate(windows_of(f64(x), 0, outputs=outputs, **options)):
        grouped = view.reshape(len(x), groups, 1, filters.shape[1], -1)
        total = total + (grouped * taps[..., tap, None]).sum(3)
    return (total.reshape(len(x), len(filters), -1) + bias[:, None]).reshape(len(x), -1, *outputs)


@LAYOUTS
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("shape", "outputs", "groups", "options", "kernel"),
    [
        ((2, 1, 9000), 1, 1, window([101], 1, [50, 3]), "planar convolution"),
        ((1, 1, 9000), 2, 1, window([41], 3, [0, 7], 2), "planar convolution"),
        ((1, 70, 3000), 1, 1, window([7], 1, [3, 3]), "planar convolution"),
        ((1, 3, 90, 150), 3, 3, window([5, 11], 1, [2, 5, 0, 9]), "planar convolution"),
        ((2, 37, 20, 23), 74, 37, window([3, 3], 2, [1, 1, 1, 1]), "planar convolution"),
        ((1, 15, 63, 9), 10, 5, window([3, 4], [4, 2], [9, 2, 1, 6], [6, 2]), "planar convolution"),
        ((1, 40, 70, 3), 1, 1, window([3, 9], 1, [1, 4, 1, 4]), "planar convolution"),
        ((5, 1, 3000), 70, 1, window([10], 5, [0, 3]), "direct convolution"),
        ((2, 4, 30, 9), 70, 2, window([3, 2], 1, [1, 2, 0, 1], 2), "direct convolution"),
        ((3, 1400, 5, 9), 42, 2, window([3, 3], [1, 2], [1, 1, 1, 1]), "direct convolution"),
        ((2, 20, 7, 6, 9), 20, 20, window([3, 3, 3], 1, [1] * 6), "depthwise convolution"),
        ((2, 16, 7, 6, 9), 18, 1, window([3, 1, 2], 2, [5, 0, 1, 2, 0, 0], 2), None),
    ],
)
def test_a_convolution_is_right_in_either_layout(
    shape, outputs, groups, options, kernel, channels_last
):
    x, bias = spiked(*shape), normal(outputs)
    filters = normal(outputs, shape[1] // groups, *options["kernel_shape"]) / 8
    expected = convolution(x, filters, bias, groups, options)
    for fed in [[], ["in1"]]:
        more = {"group": groups, "channels_last": channels_last, "fed": fed}
        Single("Conv", x, filters, bias, **options, **more).check(kernel, expected, tolerance=1e-4)


def test_a_planar_convolution_applies_its_epilogue():
    text = """g (float[2, 3, 20, 30] x) => (float[2, 3, 20, 30] y) {
        c = Conv<pads = [1, 1, 1, 1], group = 3>(x, w, b)  s = Add(c, x)  y = Tanh(s) }"""
    x, filters, bias = normal(2, 3, 20, 30), normal(3, 1, 3, 3), normal(3)
    model = build(text, w=filters, b=bias)
    assert [launch.kernel for launch in launches(model)] == ["planar convolution"]
    expected = np.tanh(convolution(x, filters, bias, 3, window([3, 3], 1, [1] * 4)) + x)
    check(model, {"x": x}, expected, atol=1e-5)


GRADIENTS = [
    ("Resize", (1, 2, 4, 5), [None, None, i64([1, 2, 7, 9])], {"mode": "cubic"}),
    ("GridSample", (1, 2, 4, 5), [normal(1, 3, 6, 2)], {}),
    ("Col2Im", (1, 8, 9), [i64([4, 4]), i64([2, 2])], {}),
    ("Conv", (2, 16, 3, 4, 3), [normal(2, 16, 3, 2, 2)], {"pads": [1] * 6}),
    ("Conv", (1, 2, 9, 12), [normal(1, 2, 3, 3)], {}),
    ("ConvTranspose", (1, 2, 9, 12), [normal(2, 1, 4, 4)], {"strides": [2, 2], "pads": [1] * 4}),
    ("AveragePool", (1, 2, 4, 5, 6), [], {"kernel_shape": [2, 2, 3]}),
    ("LpPool", (1, 2, 6, 7), [], {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
]


@pytest.mark.parametrize(("op", "shape", "rest", "options"), GRADIENTS)
def test_a_gradient_agrees_with_the_kernel(op, shape, rest, options):
    """Half a sum of squares is quadratic in x, so a central difference is exact."""
    x, direction = normal(*shape), normal(*shape, seed=1)
    graph = headrace.load_onnx(Single(op, x, *rest, **options).model.SerializeToString())
    y = graph.value("out0")
    loss = headrace.ops.sum(y * y) / 2
    [slope] = headrace.gradients(loss, [graph.value("x")])
    step = graph.compile(headrace.Context("cpu"), [loss, slope])
    here, above, below = (step.run({"x": x + f32(by) * direction}) for by in [0, 1, -1])
    assert_allclose(np.sum(here[slope] * direction), (above[loss] - below[loss]) / 2, rtol=1e-3)


def test_a_short_filter_bank_applies_its_activation():
    x, filters, bias = normal(2, 1, 500), normal(40, 1, 5), normal(40)
    text = "g (float[2, 1, 500] x) => (float[2, 40, 496] y) { c = Conv(x, w, b)  y = Relu(c) }"
    expected = np.maximum(convolution(x, filters, bias, 1, window([5], 1, [0, 0])), 0)
    check(build(text, w=filters, b=bias), {"x": x}, expected, atol=1e-5)


CELLS = [
    ("RNN", 1, {}),
    ("RNN", 1, {"activations": ["Relu", "Affine"], "activation_alpha": [0.5], "clip": 2.0}),
    ("GRU", 3, {}),
    ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}),
    ("LSTM", 4, {"clip": 1.5}),
    ("LSTM", 4, {"input_forget": 1, "activations": ["HardSigmoid", "Tanh", "Relu"] * 2}),
]


@pytest.mark.parametrize(
    ("steps", "batch", "units"), [(300, 1, 21), (5, 1, 300), (7, 5, 40), (4, 60, 150), (0, 2, 8)]
)
@pytest.mark.parametrize(("op", "gates", "options"), CELLS)
def test_a_recurrent_layer_matches_its_loop(op, gates, options, steps, batch, units):
    rows, state = gates * units, normal(2, batch, units)
    weights = normal(2, rows, 6), normal(2, rows, units) / units, normal(2, 2 * rows)
    ragged = np.int32((steps * 2 // 3 + np.arange(batch)) % (steps + 1))
    memory = [normal(2, batch, units, seed=1), normal(2, 3 * units)] if op == "LSTM" else []
    for lengths, fed in [(None, []), (ragged, ["in4"]), (ragged, ["in2"])]:
        operands = normal(steps, batch, 6), *weights, lengths, state, *memory
        more = {"direction": "bidirectional", "hidden_size": units, "fed": fed}
        case = Single(op, *operands, outputs=2 + (op == "LSTM"), **options, **more)
        case.check(op.lower(), tolerance=1e-4)


def test_a_length_beyond_the_steps_fails_the_run():
    operands = normal(3, 1, 2), normal(1, 6, 2), normal(1, 6, 2), None, np.int32([4])
    case = Single("GRU", *operands, hidden_size=2, fed=["in4"])
    with pytest.raises(headrace.InvalidArgumentError, match="GRU"):
        case.run(load(case.model))
