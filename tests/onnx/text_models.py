"""Models from the text of a graph, and runs of them on the device under test."""

import os

import headrace
import numpy as np
import onnx
from numpy.testing import assert_allclose, assert_array_equal

f16, f32, f64, i64 = np.float16, np.float32, np.float64, np.int64
DEVICE = os.environ.get("HEADRACE_TEST_DEVICE", "cpu")


def build(text, opset=17, ir=10, **weights):
    """The keyword arguments are its initializers."""
    opsets = f'"" : {opset}, "local" : 1, "com.microsoft" : 1, "ai.onnx.ml" : 3'
    header = f"<ir_version: {ir}, opset_import: [{opsets}]>"
    model = onnx.parser.parse_model(header + text)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def load(model, optimize=True):
    options = headrace.SessionOptions()
    if not optimize:
        options.graph_optimization_level = headrace.GraphOptimizationLevel.ORT_DISABLE_ALL
    return headrace.InferenceSession(model.SerializeToString(), options, device=DEVICE)


def launches(model, **shapes):
    return load(model).executable.prepare(shapes).launches


def assert_same(actual, wanted, rtol, atol, message):
    if isinstance(actual, list):
        assert len(actual) == len(wanted), message
        for pair in zip(actual, wanted, strict=True):
            assert_same(*pair, rtol, atol, message)
    elif isinstance(actual, dict):
        assert actual.keys() == wanted.keys(), message
        assert_allclose([actual[key] for key in wanted], list(wanted.values()), rtol, atol)
    elif actual is None or wanted is None:
        assert actual is wanted, message
    else:
        assert actual.shape == np.shape(wanted), message
        if (rtol or atol) and actual.dtype != object:
            assert_allclose(f64(actual), wanted, rtol, atol, err_msg=message)
        else:
            assert_array_equal(actual, wanted, err_msg=message)


def check(model, feeds, *expected, rtol=0, atol=0):
    """Its outputs are these, optimised and not. On a GPU only the first is tried."""
    for optimize in [True, False] if DEVICE == "cpu" else [True]:
        outputs = load(model, optimize).run(None, feeds)
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_same(actual, wanted, rtol, atol, f"optimize={optimize}")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=f32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)
