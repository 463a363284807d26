"""Weights of 2, 4 and 8 bits: their values, and that they are not widened in memory."""

from typing import Any

import headrace
import ml_dtypes
import numpy as np
import onnx
import pytest
from ml_dtypes import int2, int4, uint2, uint4
from node_cases import TYPES, all_cases, as_value
from node_models import Fed, one_node
from quantized_models import Array, codes, dequantize, i8, i32, pack, quantize, scales, u8
from text_models import DEVICE, build, check, f16, f32, f64, i64, load, normal

MS = "com.microsoft."
UNSIGNED = {2: uint2, 4: uint4, 8: u8}
SMALL_FLOATS = [
    getattr(ml_dtypes, name)
    for name in [
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
        "float4_e2m1fn",
    ]
]


def held_bytes(model: onnx.ModelProto, **shapes: Any) -> int:
    return load(model).executable.prepare(shapes).constant_bytes


def n_bits(bits: int, k: int, n: int, block: int, zeros: str, dtype: Any = f32) -> Any:
    """The inputs of MatMulNBits after A, its attributes, and the matrix that they stand for."""
    blocks = -(-k // block)
    weights = codes(UNSIGNED[bits], n, blocks * block)
    scale = scales(n, blocks, dtype=dtype) * np.sign(normal(n, blocks)).astype(dtype)
    zero = codes(UNSIGNED[bits], n, blocks, seed=1).astype(dtype) + dtype(zeros == "float") / 4
    given = {"none": None, "packed": pack(zero, bits), "float": zero}[zeros]
    matrix = dequantize(weights, scale, 2 ** (bits - 1) if given is None else zero, 1, block)
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block}
    return [pack(weights, bits).reshape(n, blocks, -1), scale, given], attributes, matrix[:, :k].T


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["none", "packed", "float"])
@pytest.mark.parametrize(("k", "n", "block"), [(16, 3, 16), (150, 131, 32)])
def test_matmul_n_bits(bits: int, zeros: str, k: int, n: int, block: int) -> None:
    inputs, attributes, matrix = n_bits(bits, k, n, block, zeros)
    x, bias = normal(2, 3, k), normal(n)
    node = one_node(MS + "MatMulNBits", Fed(x), *inputs, None, bias, **attributes)
    check(*node, x @ matrix + bias, atol=2e-4)


@pytest.mark.parametrize("level", [0, 4])
def test_scales_are_held_in_f16_only_if_every_one_is_exact(level: int) -> None:
    (b, scale, _), attributes, _ = n_bits(4, 1024, 128, 32, "none", f16)
    x, exact, inexact = normal(5, 1024), f32(scale), f32(scale)
    inexact[-1, -1] *= 1 + 2**-20
    held, results = [], []
    for each in [exact, inexact]:
        model, feeds = one_node(
            MS + "MatMulNBits", Fed(x), b, each, accuracy_level=level, **attributes
        )
        held.append(held_bytes(model, x0=x.shape))
        results.append(load(model).run(None, feeds)[0])
    assert held[1] - held[0] == scale.nbytes
    np.testing.assert_array_equal(results[0][:, :-1], results[1][:, :-1])


def test_matmul_n_bits_takes_flat_and_fed_operands() -> None:
    (b, scale, zero), attributes, matrix = n_bits(4, 96, 50, 32, "packed")
    x = normal(96)
    for wrap in [np.asarray, Fed]:
        inputs = wrap(b), wrap(scale.ravel()), wrap(zero.ravel())
        check(*one_node(MS + "MatMulNBits", Fed(x), *inputs, **attributes), x @ matrix, atol=1e-5)


def test_matmul_n_bits_in_f16_and_with_a_rounded_input() -> None:
    inputs, attributes, matrix = n_bits(4, 128, 64, 32, "packed", f16)
    x = f16(normal(5, 128))
    check(
        *one_node(MS + "MatMulNBits", Fed(x), *inputs, **attributes),
        x @ matrix,
        rtol=2e-3,
        atol=2e-3,
    )
    inputs, attributes, matrix = n_bits(4, 128, 64, 32, "none")
    node = one_node(MS + "MatMulNBits", Fed(f32(x)), *inputs, accuracy_level=4, **attributes)
    check(*node, x @ matrix, atol=0.03)


@pytest.mark.parametrize(
    ("index", "value", "changes", "message"),
    [
        (1, codes(u8, 8, 2, 15), {}, r"B must be \[8,2,16\], but is \[8,2,15\]"),
        (1, codes(i8, 8, 2, 16), {}, "the codes must be u8"),
        (2, scales(8), {}, r"scales must be \[8,2\], but is \[8\]"),
        (3, codes(u8, 8, 2), {}, r"zero_points must be \[8,1\]"),
        (4, np.zeros(64, i32), {}, "the input g_idx"),
        (5, normal(7), {}, r"bias must be \[8\]"),
        (0, Fed(normal(2, 63)), {}, "inner sizes differ"),
        (5, None, {"bits": 3}, "bits must be 2, 4 or 8"),
        (5, None, {"block_size": 24}, "block_size must be a power of two"),
        (5, None, {"weight_prepacked": 1}, "MatMulNBits with weight_prepacked"),
    ],
)
def test_matmul_n_bits_names_what_is_wrong(
    index: int, value: Any, changes: Any, message: str
) -> None:
    weights, attributes, _ = n_bits(4, 64, 8, 32, "none")
    inputs = [Fed(normal(2, 64)), *weights, None, None]
    inputs[index] = value
    model, feeds = one_node(MS + "MatMulNBits", *inputs, **attributes | changes)
    with pytest.raises(headrace.Error, match=message):
        load(model).run(None, feeds)


@pytest.mark.parametrize(
    ("kind", "numbers"),
    [
        (0, {0: 0, 1: 1 / 192, 3: 1, 5: 0.5, 10: -2 / 3}),
        (1, {0: -1, 3: -0.3949175, 7: 0, 14: 0.7229568}),
    ],
)
def test_matmul_bnb4(kind: int, numbers: dict[int, float]) -> None:
    picks = codes(u8, 5 * 21) % len(numbers)
    absmax, x = scales(7) * 50, normal(3, 21)
    matrix = dequantize(f64(list(numbers.values()))[picks], absmax, None, 0, 16).reshape(5, 21).T
    low_first = pack(u8(list(numbers))[picks], 4)
    inputs = Fed(x), low_first << 4 | low_first >> 4, absmax
    node = one_node(MS + "MatMulBnb4", *inputs, K=21, N=5, block_size=16, quant_type=kind)
    check(*node, x @ matrix, atol=1e-5)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gather_from_a_table_of_bytes(bits: int, has_zeros: bool) -> None:
    table, scale = codes(UNSIGNED[bits], 400, 48), scales(400, 3)
    zero = codes(UNSIGNED[bits], 400, 3) if has_zeros else 2 ** (bits - 1)
    ids = i64([[3, -1, 399], [0, 400, -401]])
    inputs = pack(table, bits), Fed(ids), scale, pack(zero, bits) if has_zeros else None
    rows = dequantize(table, scale, zero, 1, 16)[ids % 400]
    rows[1, 1:] = 0  # They are out of range.
    check(
        *one_node(MS + "GatherBlockQuantized", *inputs, bits=bits, block_size=16), rows, rtol=1e-6
    )


@pytest.mark.parametrize("dtype", [int4, uint4])
@pytest.mark.parametrize(("gathered", "blocked"), [(0, 2), (0, 0), (1, 0), (-1, 1), (2, -1)])
@pytest.mark.parametrize("ids", [i32(-2), i32([4, -17, 0]), i64([[16], [1]])], ids=np.ndim)
def test_gather_from_a_table_of_4_bits(dtype: Any, gathered: int, blocked: int, ids: Array) -> None:
    shape = [21, 19, 35]
    table = codes(dtype, *shape)
    shape[blocked] = -(-shape[blocked] // 16)
    scale, zero = scales(*shape), codes(dtype, *shape)
    attributes = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
    node = one_node(MS + "GatherBlockQuantized", table, Fed(ids), scale, zero, **attributes)
    check(*node, dequantize(table, scale, zero, blocked, 16).take(ids, gathered), rtol=1e-6)


def test_a_gather_dequantises_only_its_rows() -> None:
    table, scale = codes(uint4, 4000, 64), scales(4000, 2)
    blocks, _ = one_node(MS + "GatherBlockQuantized", table, Fed(i64([1])), scale, block_size=32)
    standard = build(
        """g (int64[n] x1) => (y) {
           all = DequantizeLinear <axis = 1, block_size = 32> (table, scale)
           y = Gather(all, x1) }""",
        25,
        13,
        table=table,
        scale=scale,
    )
    for model, optimize in [(blocks, True), (blocks, False), (standard, True)]:
        assert load(model, optimize).executable.prepare({"x1": (2,)}).arena_bytes < 8192
        assert held_bytes(model, x1=(2,)) < 1.1 * model.ByteSize()
        check(
            model, {"x1": i64([7, -1])}, dequantize(table, scale, None, 1, 32)[[7, -1]], rtol=1e-6
        )


LAYOUTS = {
    "per tensor": (0, 0),
    "per column": (1, 0),
    "per row": (0, 0),
    "blocks of 32": (0, 32),
    "blocks of 48": (0, 48),
    "blocks of 10": (0, 10),
    "blocks of columns": (1, 16),
}


def quantized_matrix(dtype: Any, layout: str, k: int, n: int, floats: Any = f32) -> Any:
    """The weights w, scale and zero, the attributes of their DequantizeLinear, and its result."""
    axis, block = LAYOUTS[layout]
    shape = [k, n] if block else [] if layout == "per tensor" else [(k, n)[axis]]
    if block:
        shape[axis] = -(-shape[axis] // block)
    parts = {
        "w": codes(dtype, k, n),
        "scale": scales(*shape, dtype=floats),
        "zero": codes(dtype, *shape, seed=1),
    }
    return parts, axis, block, dequantize(*parts.values(), axis, block)


def product_model(parts: Any, axis: int, block: int, product: str, floats: str = "float") -> Any:
    text = f"""g ({floats}[m, k] x) => (y) {{
        all = DequantizeLinear <axis = {axis}, block_size = {block}> ({", ".join(parts)})
        y = {product} }}"""
    return build(text, 25, 13, **parts)


@pytest.mark.parametrize("dtype", [int2, uint2, int4, uint4, i8, u8])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_product_with_dequantised_weights(dtype: Any, layout: str) -> None:
    parts, axis, block, matrix = quantized_matrix(dtype, layout, 150, 131)
    x = normal(3, 150)
    check(product_model(parts, axis, block, "MatMul(x, all)"), {"x": x}, x @ matrix, atol=2e-4)
    turned = {name: each.T for name, each in parts.items()}
    model = product_model(turned, 1 - axis, block, "Gemm <transB = 1> (x, all)")
    check(model, {"x": x}, x @ matrix, atol=2e-4)


@pytest.mark.parametrize("dtype", [int4, uint4, i8])
@pytest.mark.parametrize("layout", ["per tensor", "per column", "blocks of 32"])
def test_the_weights_of_a_product_stay_compact(dtype: Any, layout: str) -> None:
    parts, axis, block, _ = quantized_matrix(dtype, layout, 512, 256, f16)
    del parts["zero"]
    turned = {name: each.T for name, each in parts.items()}
    x, matrix = f16(normal(3, 512) / 8), dequantize(*parts.values(), None, axis, block)
    for model in [
        product_model(parts, axis, block, "MatMul(x, all)", "float16"),
        product_model(turned, 1 - axis, block, "Gemm <transB = 1> (x, all)", "float16"),
    ]:
        check(model, {"x": x}, x @ matrix, rtol=2e-3, atol=2e-3)
        assert held_bytes(model, x=x.shape) < 1.15 * model.ByteSize()


def test_reshaped_and_shared_weights_stay_compact() -> None:
    w, scale, x = codes(int4, 128, 4, 32), scales(128, 4, 1), normal(2, 128)
    model = build(
        """g (float[2, 128] x) => (y) <int64[2] shape = {128, 128}> {
            groups = DequantizeLinear <axis = 2, block_size = 32> (w, scale)
            all = Reshape(groups, shape)
            once = Gemm <transB = 1> (x, all)
            y = Gemm <transB = 1> (once, all) }""",
        25,
        13,
        w=w,
        scale=scale,
    )
    matrix = dequantize(w, scale, None, 2, 32).reshape(128, 128).T
    check(model, {"x": x}, x @ matrix @ matrix, atol=1e-4)
    assert held_bytes(model) < 1.15 * model.ByteSize()


def test_the_weights_of_matmul_n_bits_stay_compact() -> None:
    inputs, attributes, _ = n_bits(4, 512, 256, 32, "packed")
    model, _ = one_node(MS + "MatMulNBits", Fed(normal(1, 512)), *inputs, **attributes)
    assert held_bytes(model, x0=(1, 512)) < 1.15 * model.ByteSize()


def test_weights_behind_a_size_from_data_are_widened_in_their_own_stage() -> None:
    (b, scale, _), _, matrix = n_bits(4, 128, 128, 32, "none")
    model = build(
        """g (float[4, 128] x, bool[4] keep) => (y) { rows = Compress <axis = 0> (x, keep)
           y = com.microsoft.MatMulNBits <K = 128, N = 128, block_size = 32> (rows, b, scale) }""",
        b=b,
        scale=scale,
    )
    x, keep = normal(4, 128), np.array([True, False, True, True])
    check(model, {"x": x, "keep": keep}, x[keep] @ matrix, atol=1e-4)
    first_stage = load(model).executable.prepare()
    assert not first_stage.complete
    assert not any("MatMulNBits" in each.node for each in first_stage.launches)


@pytest.mark.skipif(DEVICE == "cpu", reason="the CPU widens weights that it has no kernel for")
def test_a_gpu_widens_weights_in_each_run() -> None:
    weights = {
        "filters": codes(u8, 64, 32, 3, 3),
        "matrix": codes(u8, 8, 2304),
        "small_floats": normal(8, 2304).astype(SMALL_FLOATS[0]),
    }
    feeds = {"bytes": codes(u8, 1, 32, 3, 8), "x": normal(1, 32, 3, 8)}
    for nodes in [
        "y = ConvInteger(bytes, filters)",
        "y = QLinearConv(bytes, scale, zero, filters, scale, zero, big, zero)",
        "y = MatMulInteger(bytes, matrix)",
        "y = QLinearMatMul(bytes, scale, zero, matrix, scale, zero, big, zero)",
        "w = DequantizeLinear(filters, scale) y = Conv(x, w)",
        "w = DequantizeLinear(small_floats, scale) y = MatMul(x, w)",
        "w = Cast <to = 1> (small_floats) y = MatMul(x, w)",
    ]:
        text = f"g (uint8[1, 32, 3, 8] bytes, float[1, 32, 3, 8] x) => (y) {{ {nodes} }}"
        model = build(text, 21, scale=f32(1 / 64), big=f32(16), zero=u8(3), **weights)
        expected = headrace.InferenceSession(model.SerializeToString(), device="cpu").run(
            None, feeds
        )
        check(model, feeds, *expected, atol=1e-3)
        assert held_bytes(model) < 1.15 * 8 * 2304, nodes
        assert not any(each.falls_back for each in load(model).executable.prepare().launches)


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, ml_dtypes.float8_e8m0fnu])
def test_every_code_of_a_small_float(dtype: Any) -> None:
    every = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=u8).view(dtype)
    check(*one_node("Cast", every, to=onnx.TensorProto.FLOAT), every.astype(f32))


@pytest.mark.parametrize("dtype", [int2, uint2, int4, uint4, *SMALL_FLOATS])
def test_quantising_to_a_small_type_rounds_and_saturates(dtype: Any) -> None:
    x = np.concatenate(
        [f32(np.arange(-40, 40) / 8), normal(200) * 10 ** f32(np.linspace(-7, 7, 200))]
    )
    if dtype in SMALL_FLOATS:
        zero, largest = np.zeros((), dtype), float(ml_dtypes.finfo(dtype).max)
        steps = np.clip(x * 2, -largest, largest).astype(dtype)
    else:
        zero = np.ones((), dtype)
        steps = quantize(x, 0.5, zero)
    model = build(
        """g (float[n] x) => (y) { same = Identity(zero)
           q = QuantizeLinear(x, scale, same) y = DequantizeLinear(q, scale, zero) }""",
        25,
        13,
        scale=f32(0.5),
        zero=zero,
    )
    check(model, {"x": x}, dequantize(steps, 0.5, zero))


def test_small_types_as_constants_and_in_branches() -> None:
    model = build(
        """g (bool c) => (y) { listed = Constant <value = int4[3] {0, 0}> ()
           y = If(c) <then_branch = a () => (p) { p = Cast <to = 1> (listed) },
                      else_branch = b () => (q) { q = DequantizeLinear(w, scale) }> }""",
        25,
        13,
        w=np.array([-8, 7, 1], int4),
        scale=f32(2),
    )
    listed = onnx.helper.make_tensor("", onnx.TensorProto.INT4, [3], [-3, 5, -1])
    model.graph.node[0].attribute[0].t.CopyFrom(listed)
    check(model, {"c": np.array(True)}, [-3, 5, -1])
    check(model, {"c": np.array(False)}, [-16, 14, 2])


def test_the_standards_cases_with_small_inputs_as_weights() -> None:
    count = 0
    for case in all_cases():
        graph = case.model.graph
        if (
            [node.op_type for node in graph.node] in (["Cast"], ["DequantizeLinear"])
            and 17 <= graph.input[0].type.tensor_type.elem_type <= 26
            and graph.output[0].type.tensor_type.elem_type in TYPES
        ):
            ((inputs, outputs),) = case.data_sets
            for declared, value in zip(graph.input, inputs, strict=True):
                graph.initializer.append(
                    onnx.numpy_helper.from_array(as_value(value), declared.name)
                )
            check(case.model, {}, f64(as_value(outputs[0])), rtol=1e-3)
            count += 1
    assert count > 20


def test_misuse_of_a_small_type_is_named() -> None:
    w = codes(int4, 4, 6)
    with pytest.raises(headrace.UnsupportedError, match=r"Add .* element type int4"):
        load(one_node("Add", w, w)[0])
    with pytest.raises(headrace.Error, match=r"must be \[4,3\], but are \[4,2\]"):
        load(one_node("DequantizeLinear", w, scales(4, 2), block_size=2)[0])
    with pytest.raises(headrace.Error, match="the zero point must be int4"):
        load(one_node("DequantizeLinear", w, f32(1), i8(100))[0])
    short, _ = one_node("DequantizeLinear", w, f32(1))
    short.graph.initializer[0].raw_data = bytes(11)
    with pytest.raises(headrace.Error, match="takes 12 bytes, but it has 11"):
        load(short)
