"""Operators at the sizes, types and layouts that choose each path of their kernels."""

import itertools

import headrace
import numpy as np
import pytest
from node_models import Fed, one_node
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from text_models import DEVICE, build, f16, f32, f64, i64, load, normal

i8, i16, i32, u8, u16, u32 = np.int8, np.int16, np.int32, np.uint8, np.uint16, np.uint32
INTEGERS = [i8, i16, i32, i64, u8, u16, u32, np.uint64]
each = pytest.mark.parametrize


def open_node(op, inputs, outputs, opset, threads, attributes):
    """An input that is a list or a number is a constant, and arrays are fed."""
    given = [Fed(x, sized=True) if isinstance(x, np.ndarray) else x for x in inputs]
    model, feeds = one_node(op, *given, outputs=outputs, **attributes)
    model.opset_import[0].version = opset
    options = headrace.SessionOptions(intra_op_num_threads=threads)
    return headrace.InferenceSession(model.SerializeToString(), options, device=DEVICE), feeds


def run(op, *inputs, outputs=1, opset=21, **attributes):
    """The results, which must have the same bits on one thread and on several."""
    runs = []
    for threads in [1, 3]:
        session, feeds = open_node(op, inputs, outputs, opset, threads, attributes)
        runs.append(session.run(None, feeds))
    assert [y.tobytes() for y in runs[0]] == [y.tobytes() for y in runs[1]]
    return runs[0] if outputs > 1 else runs[0][0]


def whole(*shape, dtype=i64, low=0, high=100):
    return np.random.default_rng([1, *shape]).integers(low, high, shape).astype(dtype)


def any_bits(count, dtype, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype().itemsize), dtype)


def arguments(dtype):
    """Every exponent, the range where functions bend, multiples of pi / 2 and special values."""
    special = [0, 0.5, 1, 88.7, 89.4, 709.7, 710.4, 745, 1e6, 1e22, np.inf, np.nan]
    special += [np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max]
    near = np.concatenate([normal(20_001) * 3, 1 + normal(999) / 1e4, np.arange(9999) * np.pi / 2])
    plain = any_bits(20_000, dtype)
    values = np.concatenate([special, near, plain[~np.isnan(plain)]], dtype=dtype)
    return np.concatenate([values, -values])


def assert_within_ulps(actual, exact, ulps):
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    assert_array_equal(actual[~finite], rounded[~finite])
    assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    errors = np.abs(actual[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]) / 2) / 2
    assert np.nanmax(errors[np.isfinite(errors)], initial=0) <= ulps
    assert_allclose(actual[finite], rounded[finite], 1e-6, 4 * np.finfo(actual.dtype).tiny)


# With the bounds of docs/kernels.md for f32.
FUNCTIONS = dict.fromkeys(["Exp", "Log", "Log1p", "Sin", "Cos", "Tan"], 2)
FUNCTIONS |= dict.fromkeys(["Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"], 2)
FUNCTIONS |= dict.fromkeys(["Expm1", "Asin", "Acos", "Atan"], 3)


@each("dtype", [f32, f64])
@each("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_a_function_keeps_its_error_bound_and_its_special_values(name, dtype):
    x = arguments(dtype)
    exact = getattr(np, "arc" + name[1:] if name[0] == "A" else name.lower())(np.longdouble(x))
    assert_within_ulps(run(name, x, opset=29), exact, FUNCTIONS[name] if dtype == f32 else 4)


@np.errstate(all="ignore")
def test_powers_follow_c_for_any_base_and_exponent():
    x = arguments(f32)
    for y in [-8, -2.5, -1, -0.5, 0, 0.3, 0.5, 1.5, 4, 7, 9, -11, 1e10, np.inf, np.nan]:
        # NumPy takes a square root for one constant exponent, where C does not.
        assert_within_ulps(run("Pow", x, f32(y)), np.power(f64(x), np.full(x.shape, f32(y))), 1)
    for y in [np.roll(x, 7), np.round(np.roll(x, 11))]:
        assert_within_ulps(run("Pow", x, y), np.power(f64(x), f64(y)), 1)
    a, b = map(np.array, zip(*itertools.product([*x[:14], *-x[:14]], repeat=2), strict=True))
    assert_within_ulps(run("Pow", a, b), np.power(f64(a), f64(b)), 1)


@np.errstate(all="ignore")
def test_a_float_remainder_is_exact():
    x = arguments(f32)
    for shift in [1, 5, 30_000]:
        assert_within_ulps(
            run("Mod", x, np.roll(x, shift), fmod=1), np.fmod(x, np.roll(x, shift)), 0
        )


@each("dtype", INTEGERS)
@np.errstate(all="ignore")
def test_integers_agree_with_numpy_in_whole_vectors_and_after_them(dtype):
    a, b = any_bits(20_011, dtype).copy(), any_bits(20_011, dtype, 1) >> dtype(4)
    a[:40], b[:40:2], b[1:40:2] = np.iinfo(dtype).min, 0, ~dtype(0)
    for other in [b, b[77:78]]:
        for name, function in {"Add": np.add, "Mul": np.multiply, "Max": np.maximum}.items():
            assert_array_equal(run(name, a, other), function(a, other))
        assert_array_equal(run("Less", other, a), other < a)
        assert_array_equal(run("Div", a, other), (a - np.fmod(a, other)) // other)
        assert_array_equal(run("Where", a > 9, a, other), np.where(a > 9, a, other))


@each("source", [f16, f32, f64])
@each("target", INTEGERS)
@np.errstate(all="ignore")
def test_a_cast_to_integers_truncates_and_saturates(source, target):
    limits = np.iinfo(target)
    edges = np.add.outer(
        [float(limits.min), -float(limits.max), 0, float(limits.max)], [-1, -0.5, 0, 0.5, 1]
    )
    x = np.concatenate([edges.ravel(), [np.nan, np.inf, -np.inf], normal(50) * 99]).astype(source)
    clamped = [min(max(float(value), limits.min), limits.max) for value in np.where(x == x, x, 0)]
    to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
    assert run("Cast", x, to=to).tolist() == [int(value) for value in clamped]


def test_a_leaky_relu_takes_a_slope_for_each_channel():
    x, slopes = normal(3, 5, 1001), normal(5, 1)
    x[0, 0, :3] = np.nan, -0.0, -np.inf
    assert_array_equal(run("PRelu", x, slopes), np.where(x < 0, x * slopes, x))


# Short lines, lines in batches, narrow and wide columns, and all of those in pieces.
LAYOUTS = [(3001, 3, 1), (301, 50, 1), (2, 90_001, 1), (77, 5, 3), (1, 40_001, 3), (2, 700, 1100)]


@each("dtype", [f32, f64, u8, i32, i64])
@each("shape", LAYOUTS)
def test_reductions_agree_with_numpy_and_ties_go_to_the_chosen_end(shape, dtype):
    x = whole(*shape, dtype=dtype)
    assert_array_equal(run("ReduceSum", x, [1]), x.sum(1, dtype, keepdims=True))
    assert_allclose(run("ReduceMean", x, [1]), dtype(x.mean(1, f64, keepdims=True)), 1e-6)
    if x.dtype.kind == "f":
        x.flat[x.size // 3 :: 9973] = np.nan
    for name, find in {"Max": np.argmax, "Min": np.argmin}.items():
        first = find(x, 1, keepdims=True)
        assert_array_equal(run(f"Reduce{name}", x, [1]), np.take_along_axis(x, first, 1))
        assert_array_equal(run(f"Arg{name}", x, axis=1), first)
        last = run(f"Arg{name}", x, axis=1, select_last_index=1)
        assert_array_equal(last, shape[1] - 1 - find(x[:, ::-1], 1, keepdims=True))


@each("axes", [[0, 2, 3], [0, 2], [1, 3], [0, 3]])
def test_axes_that_lie_apart_are_reduced_together(axes):
    x = normal(6, 5, 40, 30)
    assert_allclose(run("ReduceMean", x, axes), f64(x).mean(tuple(axes), keepdims=True), 0, 1e-6)
    assert_array_equal(run("ReduceMax", x, axes), x.max(tuple(axes), keepdims=True))


@each("dtype", [f32, i64])
@each("shape", [*LAYOUTS, (9, 70_001, 1), (1, 4000, 37)])
def test_running_sums_and_products_go_either_way(shape, dtype):
    x = (whole(*shape, high=2) * 2 - 1).astype(dtype)
    for name, function, neutral in [("CumSum", np.cumsum, 0), ("CumProd", np.cumprod, 1)]:
        assert_array_equal(run(name, x, 1, opset=26), function(x, 1))
        shifted = np.concatenate([np.full_like(x[:, :1], neutral), x[:, :0:-1]], 1)
        backwards = run(name, x, 1, opset=26, exclusive=1, reverse=1)
        assert_array_equal(backwards, function(shifted, 1)[:, ::-1])


@each("dtype", [f32, f64])
@each("length", [1, 2, 7, 32, 700])
def test_a_softmax_of_many_rows_is_right(length, dtype):
    x = dtype(normal(301, length) * 5)
    x[::3, 1::2] = -np.inf
    logs = x - np.logaddexp.reduce(f64(x), 1, keepdims=True)
    assert_allclose(run("Softmax", x), np.exp(logs), 1e-5 if dtype == f32 else 1e-12)
    assert_allclose(run("LogSoftmax", x), logs, 1e-5, 1e-7)


def rows_to_select_from(length, dtype):
    """Random, with few values, sparse, constant, rising, falling, and for floats mostly NaN."""
    ramp = np.arange(length) * 120 / length
    rows = [normal(length) * 30, whole(length, high=3), normal(length) > 3.5, ramp * 0, ramp, -ramp]
    if np.dtype(dtype).kind == "f":
        rows += [np.where(normal(length) > edge, np.nan, ramp) for edge in [-3, 1, 3]]
    return np.clip(rows, -120, 120).astype(dtype)


@each("dtype", [f16, f32, f64, i8, i64])
@each(
    ("length", "count"), [(8, 2), (100, 9), (5000, 1), (70_001, 40), (70_001, 2000), (9000, 9000)]
)
def test_top_k_is_the_start_of_a_stable_sort(length, count, dtype):
    x = rows_to_select_from(length, dtype)
    keys = np.nan_to_num(f64(x), nan=1000)
    for largest in [0, 1]:
        values, places = run("TopK", x, [count], outputs=2, largest=largest)
        assert_array_equal(places, np.argsort(-keys if largest else keys, stable=True)[:, :count])
        assert_array_equal(values, np.take_along_axis(x, places, 1))


@each("dtype", [u8, f16, f32, i64])
@each("shape", [(700, 1), (700, 2), (700, 4), (700, 7), (9, 5000)])
def test_rows_and_columns_are_gathered_and_scattered(shape, dtype):
    x = whole(*shape, dtype=dtype)
    for axis, count in itertools.product([0, 1], [3, 600]):
        places = whole(count, low=-shape[axis], high=shape[axis])
        assert_array_equal(run("Gather", x, places, axis=axis), np.take(x, places, axis))
    places = whole(300, 1, low=-shape[0], high=shape[0])
    updates, replaced, greatest = whole(300, shape[1], dtype=dtype), x.copy(), x.copy()
    for place, update in zip(places[:, 0], updates, strict=True):
        replaced[place], greatest[place] = update, np.maximum(greatest[place], update)
    assert_array_equal(run("ScatterND", x, places, updates), replaced)
    assert_array_equal(run("ScatterND", x, places, updates, reduction="max"), greatest)


@each("axis", [0, 1])
@each("shape", [(3, 9000), (9000, 3), (300, 301)])
def test_scattered_elements_add_up_in_row_major_order(shape, axis):
    x, updates, places = normal(*shape), normal(*shape, seed=1), whole(*shape, low=-3, high=3)
    expected, where = x.copy(), list(np.indices(shape))
    where[axis] = places
    np.add.at(expected, tuple(where), updates)
    assert_array_equal(
        run("ScatterElements", x, places, updates, axis=axis, reduction="add"), expected
    )
    places[-1, -1] = shape[axis]
    for op, inputs in [("ScatterElements", [x, places, updates]), ("GatherElements", [x, places])]:
        with pytest.raises(headrace.InvalidArgumentError, match=f"index {shape[axis]} is out"):
            run(op, *inputs, axis=axis)


@each("dtype", [u8, f16, f32, i64])
@each("planes", [2, 3, 4, 5])
def test_a_few_planes_are_interleaved_and_taken_apart(planes, dtype):
    x = whole(planes, 5003, dtype=dtype)
    assert_array_equal(run("Transpose", x), x.T)
    assert_array_equal(run("Transpose", x.T.copy()), x)
    assert_array_equal(run("Slice", x, [2], [5003], [1], [planes]), x[:, 2::planes])
    assert_array_equal(run("Expand", x[0, :, None], [1, planes]), x[[0] * planes].T)


@each("mode", ["edge", "reflect", "wrap"])
@each("pads", [[0, 0, 2, 3, 0, 0, 4, 0], [1, 2, 3, 4, 1, 2, 4, 5], [0, 7, 5, 6, 3, 0, 11, 20]])
def test_padding_from_inside_may_go_round_several_times(pads, mode):
    x = normal(1, 3, 5, 6)
    assert_array_equal(run("Pad", x, pads, mode=mode), np.pad(x, np.reshape(pads, (2, 4)).T, mode))


@each("shape", [(1, 1), (0, 4), (4, 0), (70, 300), (300, 70)])
def test_triangles_and_diagonals_may_lie_anywhere(shape):
    x = normal(2, *shape)
    for k in [-400, -3, 0, 80]:
        assert_array_equal(run("Trilu", x, np.array(k)), np.triu(x, k))
        assert_array_equal(run("Trilu", x, k, upper=0), np.tril(x, k))
        assert_array_equal(run("EyeLike", x[0], k=k), np.eye(*shape, k))


@each("dtype", [i32, i64, f64])
@each("bounds", [(0, 32_768, 1), (5, 300_000, 7), (9, -2_000_001, -1)])
def test_a_long_range_has_every_number(bounds, dtype):
    assert_array_equal(run("Range", *(np.array(b, dtype) for b in bounds)), np.arange(*bounds))


@each("shape", [(50_001,), (3, 1, 9001), (9001, 3, 1), (128, 128)])
@each("edge", [-9, 0, 3])
def test_nonzero_finds_all_of_many_flags(shape, edge):
    flags = normal(*shape) > edge
    assert_array_equal(run("NonZero", flags), np.nonzero(flags))


@each("dtype", [f64, i32, i64])
@each(
    "sizes", [(1, 700, 1100), (3, 9, 13), (101, 530, 67), (700, 50, 1), (2, 70_000, 2), (4, 0, 4)]
)
def test_products_in_other_types_are_exact(sizes, dtype):
    m, k, n = sizes
    high = 100 if dtype == f64 else np.iinfo(dtype).max
    a, b = whole(m, k, dtype=dtype, low=-9, high=high), whole(k, n, dtype=dtype, low=-9, high=high)
    assert_array_equal(run("MatMul", np.stack([a, a[::-1]]), b), [a @ b, a[::-1] @ b])
    assert_array_equal(run("Gemm", a, b.T.copy(), transB=1), a @ b)
    assert_array_equal(run("Gemm", a.T.copy(), b, transA=1), a @ b)


@each("length", [1, 2, 6, 8, 45, 62, 400, 512, 37, 4096, 5000])
def test_fourier_transforms_agree_with_numpy(length):
    x = normal(19, 47, 2)
    z = f64(x) @ [1, 1j]

    def check(actual, expected):
        assert_allclose(actual @ [1, 1j], expected, 0, 1e-5 * np.abs(expected).max())

    check(run("DFT", x, length), np.fft.fft(z, length))
    check(run("DFT", x, length, inverse=1), np.fft.ifft(z, length))
    signal, window = normal(2, 5 * length + 30, 1), normal(length)
    frames = np.lib.stride_tricks.sliding_window_view(f64(signal[..., 0]), length, 1)[:, ::31]
    check(run("STFT", signal, 31, window), np.fft.rfft(frames * window))


def test_random_numbers_depend_on_their_position_and_not_on_the_shape():
    flat = run("RandomUniform", shape=[60_000], seed=3.0)
    for shape in [[200, 300], [3, 5000, 4], [60_000, 1]]:
        assert_array_equal(run("RandomUniform", shape=shape, seed=3.0).ravel(), flat)
    assert_allclose(np.histogram(flat, 6, (0, 1))[0], 10_000, 0.05)


@each("classes", [1, 2, 7, 8, 9])
def test_multinomial_draws_each_class_as_often_as_its_chance(classes):
    chances = f32(np.arange(classes) % 3 != 1)
    logits = np.where(chances > 0, f32(0), f32(-np.inf))[None]
    draws = run("Multinomial", logits, sample_size=40_000, seed=1.0)[0]
    assert_allclose(np.bincount(draws, minlength=classes) / 40_000, chances / chances.sum(), 0.05)


@each("limit", [0, 5, 1000])
def test_suppression_agrees_with_a_plain_loop(limit):
    corners = f32(whole(600, 2, high=60))
    boxes, scores = np.hstack([corners, corners + 8]), normal(600)
    kept = []
    for box in np.argsort(-scores):
        common = np.prod(np.maximum(8 - np.abs(corners[kept] - corners[box]), 0), 1)
        if len(kept) < limit and not np.any(common / (128 - common) > 0.3):
            kept.append(box)
    for most in [[limit], i64([limit])]:
        found = run("NonMaxSuppression", boxes[None], scores[None, None], most, f32([0.3]))
        assert_array_equal(found[:, 2], kept)


def test_small_determinants_share_tiles():
    x = f64(normal(3000, 3, 3))
    x[5] = 0
    assert_allclose(run("Det", x), np.linalg.det(x), 1e-9, 1e-14)


@each("queries", [1, 5])
@each("mask_shape", [(9,), (1, 6, 1, 9), (2, 1, 1, 9)])
def test_heads_that_share_keys_each_get_their_own(queries, mask_shape):
    q, k, v = normal(2, 6, queries, 8), normal(2, 2, 9, 8), normal(2, 2, 9, 4)
    mask = normal(*mask_shape)
    weights = np.exp(f64(q) @ k.repeat(3, 1).swapaxes(2, 3) / 8**0.5 + mask)
    expected = weights / weights.sum(3, keepdims=True) @ v.repeat(3, 1)
    assert_allclose(run("Attention", q, k, v, mask, opset=23), expected, 0, 1e-5)


@each("interleaved", [0, 1])
@each(("depth", "turned"), [(2, 2), (70, 70), (128, 64), (16_386, 16_386)])
@each(("batch", "angle_batch"), [(3, 3), (3, 1), (0, 0)])
def test_rotations_of_any_depth(interleaved, depth, turned, batch, angle_batch):
    length = 70_000 // depth
    x = normal(batch, 2, length, depth)
    cos, sin = (normal(angle_batch, length, turned // 2, seed=seed) for seed in [1, 2])
    firsts = np.arange(turned // 2) * (2 if interleaved else 1)
    seconds = firsts + (1 if interleaved else turned // 2)
    expected, a, b = f64(x), x[..., firsts], x[..., seconds]
    expected[..., firsts] = a * cos[:, None] - b * sin[:, None]
    expected[..., seconds] = a * sin[:, None] + b * cos[:, None]
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": turned}
    assert_allclose(run("RotaryEmbedding", x, cos, sin, opset=23, **attributes), expected, 0, 1e-5)


def test_a_rotation_reads_heads_and_angles_in_any_layout():
    model = build(
        """g (float[1, 40, 5, 2] x, float[1, 20, 5] angles) => (y) {
            heads = Transpose<perm = [0, 3, 2, 1]>(x)
            turns = Transpose<perm = [0, 2, 1]>(angles)
            y = RotaryEmbedding(heads, turns, turns)
        }""",
        opset=23,
    )
    feeds = {"x": normal(1, 40, 5, 2), "angles": normal(1, 20, 5, seed=1)}
    a, b = np.split(feeds["x"].transpose(0, 3, 2, 1), 2, -1)
    turns = feeds["angles"][0].T
    expected = np.concatenate([(a - b) * turns, (a + b) * turns], -1)
    assert_allclose(load(model).run(None, feeds)[0], expected, 0, 1e-5)


@each(
    "nodes",
    [
        'y = Pad<mode = "reflect">(x, pads)',
        'y = Pad<mode = "edge">(x, pads)',
        "y = Trilu(x)",
        "y = CumProd(x, axis)",
        "y = DFT(x)",
        "y = RotaryEmbedding(x, angles, angles)",
        "y = RotaryEmbedding<interleaved = 1>(x, angles, angles)",
        "k = ReduceMean(x, heads) y = Attention(x, k, k)",
    ],
)
def test_a_gradient_agrees_with_a_difference_of_the_kernels_results(nodes):
    model = build(
        f"g (float[1, 2, 3, 2] x) => (float[A, B, C, D] y) {{ {nodes} }}",
        opset=26,
        pads=i64([0, 0, 2, 1, 0, 0, 4, 1]),
        axis=i64(2),
        heads=i64([1]),
        angles=normal(1, 3, 1),
    )
    graph = headrace.load_onnx(model.SerializeToString())
    y = graph.value("y")
    [slope] = headrace.gradients(headrace.ops.sum(y * y), [graph.value("x")])
    x, step = normal(1, 2, 3, 2), normal(1, 2, 3, 2, seed=1) / 300
    found = graph.compile(headrace.Context(DEVICE), [slope]).run({"x": x})[slope]
    after, before = (
        np.sum(f64(load(model).run(None, {"x": p})[0]) ** 2) for p in [x + step, x - step]
    )
    assert_allclose(np.sum(found * step), (after - before) / 2, 1e-2)
