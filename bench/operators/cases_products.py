"""Matrix products in every type and in odd shapes, attention, and Fourier transforms."""

from collections.abc import Iterator

from vocabulary import (
    Case,
    constant,
    f16,
    f32,
    f64,
    fed,
    i8,
    i32,
    i64,
    integers,
    literal,
    node,
    u8,
    uniform,
    weights,
)

CONTRACTIONS: dict[str, list[tuple[int, ...]]] = {
    "bhqd,bhkd->bhqk": [(4, 8, 256, 64), (4, 8, 256, 64)],
    "bqhd,bkhd->bhqk": [(4, 256, 8, 64), (4, 256, 8, 64)],
    "bchw,bkc->bkhw": [(1, 256, 64, 64), (1, 100, 256)],
    "bi,ijk,bj->bk": [(256, 64), (64, 64, 64), (256, 64)],
    "bij,bij->b": [(64, 128, 128), (64, 128, 128)],
    "i,j->ij": [(1024,), (1024,)],
    "bii->b": [(256, 64, 64)],
}


def products() -> Iterator[Case]:
    for dtype in [f32, f16, f64, i32, i64]:
        square = integers(512, 512, dtype=dtype, high=3)
        yield node("MatMul", f"512 {dtype}", square, constant(square))
    for dtype in [f32, f64]:
        matrix = weights(2048, 2048, dtype=dtype)
        yield node("MatMul", f"of one row, {dtype}", uniform(1, 2048, dtype=dtype), matrix)
    yield node("MatMul", "with one column", uniform(100_000, 128), uniform(128, 1))
    yield node("MatMul", "of great depth", uniform(16, 200_000), uniform(200_000, 16))
    yield node("MatMul", "rotating points", uniform(1_000_000, 3), weights(3, 3))
    yield node("MatMul", "of many 4x4", uniform(20_000, 4, 4), uniform(20_000, 4, 4))
    yield node("Gemm", "", uniform(128, 1024), weights(1024, 1024), weights(1024), transB=1)
    yield node("Gemm", "float64", *[uniform(384, 384, dtype=f64)] * 2, transB=1)

    # Weights under 64 keep ONNX Runtime's sums exact on processors without VNNI.
    rows, matrix = integers(128, 768, dtype=u8), constant(integers(768, 768, dtype=i8, high=60))
    yield node("MatMulInteger", "", rows, matrix)
    heads = [integers(12, 128, 64, dtype=u8), integers(12, 64, 128, dtype=i8, high=60)]
    yield node("MatMulInteger", "of two feeds", *heads)
    unsigned, signed = [literal(0.02, f32), literal(0, u8)], [literal(1e-4, f32), literal(0, i8)]
    yield node("QLinearMatMul", "", rows, *unsigned, matrix, *signed, *unsigned, tolerance=1e-3)

    for equation, shapes in CONTRACTIONS.items():
        yield node("Einsum", equation, *(uniform(*each) for each in shapes), equation=equation)
    yield node("Det", "of many 4x4", uniform(10_000, 4, 4))
    yield node("Det", "of 64x64", uniform(16, 64, 64, low=-0.3, high=0.3), tolerance=1e-3)
    experts = [uniform(128, 256), weights(8, 256, 512), integers(128, 2, high=8)]
    yield node("GroupedMatMul", "", *experts, opset=29)


def attention() -> Iterator[Case]:
    yield node("Attention", "causal", *[uniform(1, 4, 2048, 64)] * 3, is_causal=1, opset=23)
    yield node("Attention", "of an encoder", *[uniform(4, 12, 128, 64)] * 3, opset=23)
    cache = uniform(1, 8, 1024, 128)
    yield node("Attention", "of one token", uniform(1, 32, 1, 128), cache, cache, opset=23)
    heads, angles = uniform(1, 16, 512, 128), [uniform(1, 512, 64)] * 2
    yield node("RotaryEmbedding", "", heads, *angles, opset=23)
    yield node("RotaryEmbedding", "interleaved", heads, *angles, interleaved=1, opset=23)
    yield node("TensorScatter", "", cache, uniform(1, 8, 16, 128), fed([500]), opset=24)
    tokens = [uniform(1, 128, 512, low=-0.2, high=0.2)] * 3
    gates = [uniform(1, 128, 8, low=-1, high=0), uniform(1, 128, 8, low=0, high=1)]
    yield node(
        "LinearAttention",
        "",
        *tokens,
        None,
        *gates,
        q_num_heads=8,
        kv_num_heads=8,
        outputs=2,
        opset=27,
    )


def signals() -> Iterator[Case]:
    # ONNX Runtime's transforms lose digits as they grow.
    loose = 1e-3
    for length, hop in [(400, 160), (512, 160), (2048, 512)]:
        framing = [literal(hop), weights(length), literal(length)]
        yield node("STFT", f"of {length}", uniform(1, 160_000, 1), *framing, tolerance=loose)
    for count, length in [(256, 512), (64, 1000), (16, 4096), (1, 16_384), (1, 65_536), (8, 1009)]:
        yield node("DFT", f"{count} of {length}", uniform(count, length, 2), tolerance=loose)
    yield node("DFT", "real, one-sided", uniform(256, 1024, 1), onesided=1, tolerance=loose)
    yield node("DFT", "inverse", uniform(256, 512, 2), inverse=1, tolerance=loose)
    for name in ["BlackmanWindow", "HammingWindow", "HannWindow"]:
        yield node(name, "", fed(2048))
    bands = [fed(80), fed(512), fed(16_000), fed(0, f32), fed(8000, f32)]
    yield node("MelWeightMatrix", "", *bands)


def cases() -> Iterator[Case]:
    for family in [products, attention, signals]:
        yield from family()
