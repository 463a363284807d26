"""Functions of each element, arithmetic in every common type, casts and quantisation."""

from collections.abc import Iterator

from vocabulary import (
    FEATURES,
    HIDDEN,
    Case,
    boolean,
    constant,
    f16,
    f32,
    f64,
    flags,
    i8,
    i32,
    i64,
    integers,
    literal,
    node,
    positive,
    type_code,
    u8,
    u32,
    uniform,
    weights,
)

OF_ANY_NUMBER = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan
Tanh ThresholdedRelu"""


def functions() -> Iterator[Case]:
    x = uniform(*HIDDEN)
    for name in OF_ANY_NUMBER.split():
        yield node(name, "", x)
    for name in ["Acos", "Asin", "Atanh"]:
        yield node(name, "", uniform(*HIDDEN, low=-0.95, high=0.95))
    for name in ["Log", "Reciprocal", "Sqrt"]:
        yield node(name, "", positive(*HIDDEN))
    yield node("Acosh", "", uniform(*HIDDEN, low=1, high=9))
    yield node("Sin", "of positions", uniform(*HIDDEN, low=0, high=100_000))
    yield node("Gelu", "tanh", x, approximate="tanh")
    yield node("Swish", "", x, opset=24)
    yield node("Expm1", "", x, opset=29)
    yield node("Log1p", "", positive(*HIDDEN), opset=29)
    yield node("SwiGLU", "", x, x, opset=28)
    yield node("GeGLU", "", x, x, opset=29)
    yield node("Clip", "", x, literal(0, f32), literal(1, f32))
    yield node("PRelu", "", uniform(*FEATURES), weights(64, 1, 1))
    for name in ["Affine", "ParametricSoftplus", "ScaledTanh"]:
        yield node(name, "", x, alpha=1.5, beta=0.5, opset=8)
    yield node("Scale", "", x, scale=1.5, opset=8)
    yield node("ImageScaler", "", uniform(1, 3, 416, 416), scale=0.5, bias=[1.0, 2.0, 3.0], opset=8)
    for dtype in [f16, f64]:
        for name in ["Cos", "Erf", "Exp", "Log", "Sigmoid", "Sin", "Sqrt", "Tanh"]:
            # ONNX Runtime's f64 Tanh and Sigmoid are no more precise than its f32 ones.
            loose = 1e-6 if dtype == f64 and name in ["Sigmoid", "Tanh"] else None
            yield node(name, str(dtype), positive(*HIDDEN, dtype=dtype), tolerance=loose)
    for exponent in [-1, -0.5, 0.5, 1.5, 2, 3, 4]:
        yield node("Pow", f"to {exponent}", positive(*HIDDEN), literal(exponent, f32))
    yield node("Pow", "to a tensor", positive(*HIDDEN), x)
    yield node("Pow", "float64", positive(*HIDDEN, dtype=f64), uniform(*HIDDEN, dtype=f64))
    yield node("Mod", "float32", x, positive(*HIDDEN), fmod=1)


def arithmetic() -> Iterator[Case]:
    for dtype in [f32, f16, f64, u8, i32, i64]:
        x = integers(*HIDDEN, dtype=dtype, low=1)
        for name in ["Add", "Div", "Equal", "Less", "Max", "Mul"]:
            yield node(name, str(dtype), x, x)
    x = uniform(*HIDDEN)
    for name in ["Greater", "GreaterOrEqual", "LessOrEqual", "Min", "Sub"]:
        yield node(name, "", x, x)
    for name in ["Mean", "Sum"]:
        yield node(name, "of three", x, x, x)
    yield node("Add", "of a bias", x, weights(1024))
    yield node("Mul", "by channel", uniform(*FEATURES), uniform(1, 64, 1, 1))
    yield node("Add", "to RGB pixels", uniform(1, 720, 1280, 3), weights(3))
    yield node("Mul", "of boxes by a column", uniform(250_000, 4), uniform(250_000, 1))
    yield node("Sub", "of all pairs of points", uniform(600, 1, 3), uniform(1, 600, 3))
    yield node("Div", "int64 by a constant", integers(*HIDDEN, high=100_000), literal(80))
    yield node("Mod", "int64 by a constant", integers(*HIDDEN, high=100_000), literal(80))
    yield node("Mod", "int32", integers(*HIDDEN, dtype=i32), integers(*HIDDEN, dtype=i32, low=1))
    yield node("Abs", "int32", integers(*HIDDEN, dtype=i32, low=-100))
    yield node("Clip", "int64", integers(*HIDDEN), literal(10), literal(90))


def logic() -> Iterator[Case]:
    mask = flags(*HIDDEN)
    for name in ["And", "Or", "Xor"]:
        yield node(name, "", mask, mask)
    yield node("Not", "", mask)
    words = integers(*HIDDEN, dtype=i32)
    for name in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        yield node(name, "", words, words)
    yield node("BitwiseNot", "", words)
    yield node("BitShift", "uint8", integers(*HIDDEN, dtype=u8), literal(4, u8), direction="RIGHT")
    counts = integers(*HIDDEN, dtype=u32, high=24)
    yield node("BitShift", "uint32", counts, counts, direction="LEFT")
    for dtype in [f32, f16, i64]:
        yield node("Where", str(dtype), mask, *[integers(*HIDDEN, dtype=dtype)] * 2)
    scores = uniform(1, 8, 512, 512)
    yield node("Where", "masking scores", flags(1, 1, 512, 512), scores, literal(-1e9, f32))


def conversions() -> Iterator[Case]:
    for other in [boolean, u8, i32, i64, f16, f64]:
        for source, target in [(f32, other), (other, f32)]:
            x = integers(*HIDDEN, dtype=source)
            yield node("Cast", f"{source} to {target}", x, to=type_code(target))
    for source, target in [(i64, i32), (i32, i64), (boolean, i64), (i64, boolean)]:
        x = integers(*HIDDEN, dtype=source, high=2)
        yield node("Cast", f"{source} to {target}", x, to=type_code(target))
    yield node("CastLike", "", integers(*HIDDEN, dtype=i32), literal(0, f32))
    yield node("BitCast", "", uniform(*HIDDEN), to=type_code(i32), opset=26)

    # Dividing by the scale or multiplying by its reciprocal may round a tie differently.
    rounding = 1e-3
    for dtype in [u8, i8]:
        scaling = [literal(0.02, f32), literal(100, dtype)]
        yield node("QuantizeLinear", str(dtype), uniform(*FEATURES), *scaling, tolerance=rounding)
        yield node("DequantizeLinear", str(dtype), integers(*FEATURES, dtype=dtype), *scaling)
    scaling = [constant(positive(64)), constant(integers(64, dtype=u8))]
    yield node("QuantizeLinear", "by channel", uniform(*FEATURES), *scaling, tolerance=rounding)
    yield node("DequantizeLinear", "by channel", integers(*FEATURES, dtype=u8), *scaling)
    yield node("DynamicQuantizeLinear", "", uniform(*HIDDEN), outputs=3, tolerance=rounding)
    yield node("Pack", "", integers(256, 1024, dtype=u8, high=16), bits=4, opset=29)
    yield node("Unpack", "", integers(256, 512, dtype=u8), literal(1024), bits=4, opset=29)


def cases() -> Iterator[Case]:
    for family in [functions, arithmetic, logic, conversions]:
        yield from family()
