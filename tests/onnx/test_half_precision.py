"""In f16 and bf16 graphs, the values between nodes keep the range and the digits of f32."""

import headrace
import ml_dtypes
import numpy as np
import pytest
from headrace import ops
from text_models import DEVICE, build, check, f16, f32, f64, i64, launches, load, normal

LARGE = f16([300, -400])  # Their squares are past 65504.


def test_a_written_out_norm_may_have_a_large_sum():
    text = """g (float16[1,512] x) => (y) {
        p = Mul(x, x)  s = ReduceSum(p, axes)  r = Sqrt(s)  y = Div(x, r) }"""
    x = f16(normal(1, 512) * 12)
    check(build(text, axes=i64([-1])), {"x": x}, x / np.linalg.norm(f64(x)), rtol=1e-3, atol=1e-7)


def test_a_row_that_is_masked_whole_has_a_softmax():
    text = """g (float16[2,2] x, float16[2,2] mask) => (y) { s = Add(x, mask)  y = Softmax(s) }"""
    feeds = {"x": f16([[-40, -40], [1, 2]]), "mask": f16([[-65504, -65504], [0, -65504]])}
    check(build(text), feeds, [[0.5, 0.5], [1, 0]])


BETWEEN = {
    "nothing": "t = Identity(s)",
    "views": "u = Unsqueeze(s, zero)  v = Transpose(u)  t = Squeeze(v, one)",
    "joining": "u = Concat<axis = 0>(s, x)  t = Gather(u, both)",
    "padding": "u = Pad(s, ones)  t = Slice(u, one, three)",
    "scatter": "t = ScatterElements(x, both, s)",
    "sorting": "u, places = TopK(s, two)  t = Gather(u, reversed)",
    "composite": "u = Elu(s)  v = Unsqueeze(u, zero)  t = ReduceL2<axes = [0], keepdims = 0>(v)",
    "operator that waits for sizes": 't = Resize<mode = "linear">(s, "", "", two)',
    "shape from data": "n = NonZero(x)  i = Squeeze(n, zero)  t = Gather(s, i)",
    "sizes from data": """n = NonZero(x)  size = Shape<start = 1>(n)
        t = Resize<mode = "linear">(s, "", "", size)""",
    "branch": """t = If(yes) <then_branch = a () => (p) { p = Abs(s) },
                              else_branch = b () => (q) { q = Identity(x) }>""",
    "loop state": """t = Loop(two, "", s) <body = b (i, go, u) => (go, v) { v = Neg(u) }>""",
    "loop capture": """all = Loop(two, "") <body = b (i, go) => (go, v) { v = Gather(s, i) }>
        t = Identity(all)""",
}


@pytest.mark.parametrize("nodes", BETWEEN.values(), ids=BETWEEN)
def test_a_large_value_passes_through(nodes):
    text = f"g (float16[n] x, bool yes) => (y) {{ s = Mul(x, x)  {nodes}  y = Sqrt(t) }}"
    lists = {"zero": [0], "one": [1], "two": [2], "three": [3], "both": [0, 1], "ones": [1, 1]}
    model = build(text, reversed=i64([1, 0]), **{name: i64(each) for name, each in lists.items()})
    check(model, {"x": LARGE, "yes": np.True_}, [300, 400])


def test_constants_are_folded_without_rounding():
    text = "g (float16[2] x) => (y) { s = Mul(w, w)  y = Div(x, s) }"
    check(build(text, w=LARGE), {"x": f16([45000, 40000])}, f16([44992 / 90000, 0.25]))


def test_small_values_do_not_vanish():
    text = "g (float16[1] x) => (y) { s = Mul(x, x)  y = Div(s, x) }"
    check(build(text), {"x": f16([1e-5])}, f16([1e-5]))


def test_bf16_keeps_the_digits_of_f32():
    text = "g (bfloat16[1] x, bfloat16[1] big) => (y) { s = Add(x, big)  y = Sub(s, big) }"
    feeds = {"x": f32([1.5]), "big": f32([4096])}
    check(build(text), {k: v.astype(ml_dtypes.bfloat16) for k, v in feeds.items()}, [1.5])


def test_an_output_rounds_but_its_other_users_do_not_see_that():
    text = "g (float16[2] x) => (s, y) { s = Mul(x, x)  y = Sqrt(s) }"
    check(build(text), {"x": LARGE}, [np.inf, np.inf], [300, 400])


def test_the_casts_around_an_operator_that_a_converter_left_in_f32_keep_the_range():
    text = """g (float16[2] x) => (y) {
        s = Mul(x, x)  wide = Cast<to = 1>(s)  m = Max(wide, zero)  t = Cast<to = 10>(m)
        y = Sqrt(t) }"""
    check(build(text, zero=f32(0)), {"x": LARGE}, [300, 400])


def test_a_cast_rounds_for_another_cast_a_comparison_or_a_floor():
    text = """g (float[3] x, float16[3] h) => (back, same, whole) {
        t = Cast<to = 10>(x)  back = Cast<to = 1>(t)  same = Equal(t, h)  whole = Floor(t) }"""
    x, h = f32([0.1, 1e5, 2.9999]), f16([0.1, np.inf, 3])
    check(build(text), {"x": x, "h": h}, f32(h), [True] * 3, [0, np.inf, 3])


PEAKS = {
    "one cast": "h = Cast<to = 10>(x)  top = ReduceMax(h)",
    "two casts": "h = Cast<to = 10>(x)  again = Cast<to = 10>(x)  top = ReduceMax(again)",
    "moved": "t = Cast<to = 10>(x)  h = Transpose(t)  top = ReduceMax(t)",
}


@pytest.mark.parametrize("nodes", PEAKS.values(), ids=PEAKS)
def test_all_users_of_a_cast_see_one_value(nodes):
    text = f"g (float[3] x) => (y) {{ {nodes}  y = Equal(h, top) }}"
    check(build(text), {"x": f32([0.1, 0.7, 0.3])}, [False, True, False])


AFTER_A_CAST = {
    "Gemm": "t = Gemm(h, eye)",
    "views": "u = Transpose(h)  v = Mul(u, one)  t = Transpose(v)",
    "activation": "t = LeakyRelu(h)",
    "beside its shape": "size = Shape(h)  u = Expand(one, size)  t = Mul(h, u)",
    "operator that waits for sizes": 't = Resize<mode = "linear">(h, "", same)',
}


@pytest.mark.parametrize("nodes", AFTER_A_CAST.values(), ids=AFTER_A_CAST)
def test_arithmetic_takes_the_value_before_a_cast(nodes):
    text = f"g (float[1,n] x) => (y) {{ h = Cast<to = 10>(x)  {nodes}  y = Sqrt(t) }}"
    model = build(text, eye=f16(np.eye(2)), one=f16(1), same=f32([1, 1]))
    check(model, {"x": f32([[90000, 160000]])}, [[300, 400]])


def test_the_bits_of_a_computed_value_are_those_of_its_type():
    text = "g (float16[2] x) => (y) { s = Mul(x, x)  y = BitCast<to = 4>(s) }"
    check(build(text, 26), {"x": f16([1.5, 300])}, f16([2.25, np.inf]).view(np.uint16))


def test_a_computed_value_may_decide_a_shape():
    text = "g (float16[1] x) => (y) { end = Add(one, one)  y = Range(zero, end, one) }"
    check(build(text, 29, zero=f16(0), one=f16(1)), {"x": f16([0])}, [0, 1])


def test_a_graph_built_in_code_rounds_only_what_it_stores():
    graph = headrace.Graph()
    total = graph.variable("total", LARGE)
    step = graph.assign(total, ops.sqrt(total * total) + 0.1)
    stream = headrace.Context(DEVICE).create_stream()
    graph.run(stream, {}, [], [step])
    assert np.asarray(graph.run(stream, {}, [total])[total]).tolist() == [300, 400]


def encoder_layer(dtype, name):
    text = f"""g ({name}[1,2,5,8] x) => (y) {{
        k = Transpose<perm = [0,1,3,2]>(x)  s = MatMul(x, k)  masked = Add(s, mask)
        wide = Cast<to = 1>(masked)  p = Softmax(wide)  narrow = CastLike(p, x)
        a = MatMul(narrow, x)  m = MatMul(a, w)  b = Add(m, bias)
        d = Div(b, root)  e = Erf(d)  f = Add(e, one)  g = Mul(b, f)  gelu = Mul(g, half)
        mean = ReduceMean<axes = [-1]>(gelu)  c = Sub(gelu, mean)  q = Pow(c, two)
        variance = ReduceMean<axes = [-1]>(q)  v = Add(variance, tiny)  r = Sqrt(v)  n = Div(c, r)
        last = MatMul(n, w)  y = HardSwish(last) }}"""
    numbers = {"root": 2**0.5, "one": 1, "half": 0.5, "two": 2, "tiny": 1e-5}
    weights = {"w": normal(8, 8), "bias": normal(8), "mask": normal(5, 5), **numbers}
    return build(text, **{key: np.asarray(value, dtype) for key, value in weights.items()})


def test_an_f16_model_has_the_launches_of_its_f32_form_between_two_conversions():
    def family(kernel):  # Tensor cores have an attention of their own.
        return "attention" if "attention" in kernel else kernel

    wide, narrow = (
        [(family(launch.kernel), launch.fused) for launch in launches(encoder_layer(*types))]
        for types in [(f32, "float"), (f16, "float16")]
    )
    assert [fused for _, fused in wide] == ["", "bias, gelu", "", "hard_swish"]
    assert [each for each in narrow if each[0] != "elementwise"] == wide
    assert len(narrow) <= len(wide) + 3


PRODUCTS = {
    "Gemm": ("y = Gemm<transB = 1, alpha = 0.3>(x, w)", (3, 40), (24, 40)),
    "Conv in one axis": ("y = Conv<strides = [2]>(x, w)", (1, 12, 9), (20, 12, 3)),
    "Conv in three axes": ("y = Conv(x, w)", (1, 4, 4, 4, 4), (8, 4, 3, 3, 3)),
    "ConvTranspose": ("y = ConvTranspose<strides = [2, 2]>(x, w)", (1, 8, 3, 3), (8, 8, 4, 4)),
    "loop": (
        'y = Loop(two, "", x) <body = b (i, go, u) => (go, v) { v = MatMul(u, w) }>',
        (2, 32),
        (32, 32),
    ),
}


@pytest.mark.parametrize(("nodes", "shape", "weights"), PRODUCTS.values(), ids=PRODUCTS)
def test_weights_that_stay_in_f16_give_the_result_of_their_f32_form(nodes, shape, weights):
    x, w = f16(normal(*shape)), f16(normal(*weights) / 8)
    wide, narrow = (
        build(f"g ({name}{list(shape)} x) => (y) {{ {nodes} }}", w=dtype(w), two=i64(2))
        for dtype, name in [(f32, "float"), (f16, "float16")]
    )
    check(narrow, {"x": x}, *load(wide).run(None, {"x": f32(x)}), rtol=2e-3, atol=3e-3)


def test_a_table_is_widened_only_where_it_is_read():
    text = "g (int64[2] ids) => (y) { rows = Gather(table, ids)  y = Add(rows, rows) }"
    model = build(text, table=f16(normal(1000, 64)))
    plan = headrace.load_onnx(model.SerializeToString()).compile(headrace.Context(DEVICE)).prepare()
    assert 0 < plan.arena_bytes < 1000
    assert [launch.kernel for launch in plan.launches] == ["gather", "elementwise"]
