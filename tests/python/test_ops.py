"""Each function of the builder is bound to the right operator, with its arguments in order."""

import math

import headrace
import numpy as np
import pytest
from headrace import ops
from support import floats

X = np.array([[-1.5, 0.25, 2.5], [3, -0.5, 0.75]], np.float32)
Y = np.array([[2, 0.25, -1.5], [1.25, 2, 3]], np.float32)
P, A, B = np.abs(X), X > 0, Y > 1
ODD = floats(np.nan, np.inf, 1)
PLACES = np.array([[2, 0, 1], [1, 2, 0]])
IMAGE = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
erf = np.vectorize(math.erf)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.5)


def case(name, expected, *arguments, **options):
    return pytest.param(name, expected, arguments, options, id=name)


def as_numpy(names, *arguments):
    return [case(name, getattr(np, name)(*arguments), *arguments) for name in names.split()]


# Arrays become constants, and all else is passed as it is.
CASES = [
    *as_numpy("abs sign floor ceil round reciprocal exp sin cos tanh transpose", X),
    *as_numpy("sqrt log log1p", P),
    *as_numpy("tan atan sinh cosh asinh expm1 argsort", X),
    *as_numpy("asin acos atanh", X / 4),
    *as_numpy("acosh", P + 1),
    *as_numpy("bitwise_and bitwise_or bitwise_xor", PLACES, 6),
    *as_numpy("bitwise_not", PLACES),
    *as_numpy("add subtract multiply divide mod fmod minimum maximum", X, Y),
    *as_numpy("equal not_equal less less_equal greater greater_equal", X, Y),
    *as_numpy("logical_and logical_or logical_xor", A, B),
    *as_numpy("sum mean min max", X, (1,)),
    *as_numpy("argmin argmax", X, 1),
    *as_numpy("logical_not", A),
    *as_numpy("pow", P, Y),
    *as_numpy("clip", X, 0, 1.5),
    *as_numpy("where", A, X, 9),
    *as_numpy("reshape", X, (3, -1)),
    *as_numpy("matmul", X, Y.T),
    *as_numpy("squeeze", IMAGE, (0,)),
    case("shift_left", 9 << PLACES, 9, PLACES),
    case("shift_right", 9 >> PLACES, 9, PLACES),
    case("top_k", ([[-1.5], [-0.5]], [[0], [1]]), X, 1, greatest=False),
    case("einsum", X @ Y.T, "ik,jk->ij", [X, Y]),
    case("rms_norm", X / np.sqrt((X * X).mean(1, keepdims=True) + 1) * Y[0], X, Y[0], epsilon=1),
    case("negate", -X, X),
    case("erf", erf(X), X),
    case("relu", X.clip(0), X),
    case("leaky_relu", np.where(A, X, X / 2), X, slope=0.5),
    case("sigmoid", 1 / (1 + np.exp(-X)), X),
    case("silu", X / (1 + np.exp(-X)), X),
    case("softplus", np.log1p(np.exp(X)), X),
    case("gelu", X * (1 + erf(X / 2**0.5)) / 2, X),
    case("gelu_tanh", X * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3))) / 2, X),
    case("is_nan", [True, False, False], ODD),
    case("is_inf", [False, True, False], ODD),
    case("cast", X.astype(np.int8), X, dtype=np.int8),
    case("shape_of", X.shape, X),
    case("non_zero", np.nonzero(A), A),
    case("reshape", X.reshape(6), X, np.array([6])),
    case("expand", [X, X], X, [2, 1, 1]),
    case("flatten", IMAGE.reshape(4, 4), IMAGE, axis=3),
    case("unsqueeze", X[:, None], X, axes=[1]),
    case("slice", X[:, 0::2], X, axis=1, start=0, step=2),
    case("concat", np.hstack([X, Y]), [X, Y], axis=1),
    case("pad", np.pad(X, [(1, 0), (0, 2)], constant_values=7), X, [1, 0], [0, 2], fill=7),
    case("range", [2, 4, 6], 2, np.array(7), step=2),
    case("gather", X[:, [2, 0]], X, np.array([2, 0]), axis=1),
    case("gather_elements", np.take_along_axis(X, PLACES, 1), X, PLACES, axis=1),
    case("gather_nd", [X[1, 2]], X, np.array([[1, 2]])),
    case(
        "scatter_elements", [4, 2], floats(1, 2), np.array([0]), floats(3), mode=ops.ScatterMode.add
    ),
    case("scatter_nd", [1, 3], floats(1, 2), np.array([[1]]), floats(3)),
    case("product", X.prod(keepdims=True), X, keep_axes=True),
    case("cumulative_sum", X.cumsum(1), X, axis=1),
    case("softmax", softmax(X, 0), X, axis=0),
    case("log_softmax", np.log(softmax(X)), X),
    case("attention", softmax(X @ Y.T / 3**0.5) @ P, X, Y, P),
    case("layer_norm", normalized(X) + Y[0], X, bias=Y[0], epsilon=0.5),
    case("batch_norm", (X - Y[1]) / np.sqrt(P[0] + 1) * P[1] + Y[0], X, P[1], Y[0], Y[1], P[0], 1),
    case("convolution", 2 * IMAGE[..., ::2, :], IMAGE, floats([[[2]]]), strides=[2, 1]),
    case("max_pool", IMAGE[..., 1::2, 1::2], IMAGE, [2, 2]),
    case("average_pool", IMAGE[..., :3, :3] + 2.5, IMAGE, [2, 2], strides=[1, 1]),
]


@pytest.mark.parametrize(("name", "expected", "arguments", "options"), CASES)
def test_a_function_agrees_with_numpy(name, expected, arguments, options):
    graph = headrace.Graph()

    def lift(argument):
        if isinstance(argument, list):
            return [lift(each) for each in argument]
        return graph.constant(argument) if isinstance(argument, np.ndarray) else argument

    built = getattr(ops, name)(*map(lift, arguments), **{k: lift(v) for k, v in options.items()})
    values, expected = (
        (built, expected) if isinstance(built, tuple | list) else ([built], [expected])
    )
    results = graph.run({}, values)
    for value, wanted in zip(values, expected, strict=True):
        assert results[value].shape == np.shape(wanted)
        np.testing.assert_allclose(results[value], wanted, rtol=1e-5, atol=1e-6)


def test_every_function_has_a_case():
    functions = {name for name in vars(ops) if name[0].islower()}
    with_functions = {"if_else", "loop", "custom", "onnx_node"}  # In test_operators.py.
    assert functions == {each.id for each in CASES} | with_functions


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: (1 - x) * 2 + 3 / x - x % 2,
        lambda x: np.float32(2) ** -abs(x) * np.int64(3),
        lambda x: ((x > 0) & ~(x >= 2.5)) | ((x < -1) ^ (x <= 0.25)),
        lambda x: x @ x,
    ],
)
def test_operators_mean_what_they_do_in_numpy(expression):
    graph, square = headrace.Graph(), X[:, :2]
    y = expression(graph.constant(square))
    np.testing.assert_allclose(graph.run({}, [y])[y], expression(square), rtol=1e-5)


def test_operators_on_integers_are_bitwise():
    def expression(x):
        return (~x & 6) | ((1 << x) ^ (x >> 1))

    graph = headrace.Graph()
    y = expression(graph.constant(PLACES))
    np.testing.assert_array_equal(graph.run({}, [y])[y], expression(PLACES))


def test_large_integers_stay_exact():
    graph = headrace.Graph()
    y = graph.constant(np.uint64(1)) + (2**64 - 3)
    assert graph.run({}, [y])[y] == 2**64 - 2


def test_mistakes_are_reported_when_the_node_is_built():
    x = headrace.Graph().constant(X)
    with pytest.raises(headrace.InvalidArgumentError, match=r"\[2,3\] x \[2,3\]"):
        x @ x
    with pytest.raises(TypeError):
        x + floats(1)
    with pytest.raises(TypeError):
        ops.reshape(x, [np.float32(6.5)])
    with pytest.raises(TypeError, match=r"use ops\.where"):
        bool(x > 0)
