"""Nodes that the application's functions build or compute."""

import threading

import headrace
import numpy as np
import onnx.parser
import pytest
from headrace import ops
from support import PATIENCE, floats


@pytest.fixture
def graph():
    return headrace.Graph()


@pytest.fixture
def x(graph):
    return graph.placeholder("x", np.float32, ["n"])


def evaluate(values, **feeds):
    results = values[0].graph.run(feeds, values)
    return [results[value].tolist() for value in values]


def test_a_branch_is_chosen_by_the_data(x):
    chosen = ops.if_else(ops.sum(x) > 0, lambda: [x * 2], lambda: [-x])
    assert evaluate(chosen, x=floats(1, 2)) == [[2, 4]]
    assert evaluate(chosen, x=floats(-5)) == [[5]]
    with pytest.raises(TypeError, match="must return a list of values, not 3"):
        ops.if_else(ops.sum(x) > 0, lambda: 3, lambda: [x])


@pytest.mark.parametrize(("count", "steps"), [(2, 2), (None, 4)])
def test_a_loop_ends_at_its_count_or_its_condition(x, count, steps):
    def body(step, states):
        doubled = states[0] * 2
        return ops.LoopStep([doubled], [step], proceed=ops.sum(doubled) < 10)

    states, collected = ops.loop(count, [x], body)
    assert evaluate(states + collected, x=floats(1)) == [[2**steps], list(range(steps))]


def test_an_onnx_operator_is_added_by_name(graph, x):
    clipped = ops.onnx_node(graph, "Clip", [x, None, graph.constant(np.float32(1))])
    leaky = ops.onnx_node(graph, "LeakyRelu", [x], {"alpha": np.float32(0.5)})
    halves = ops.onnx_node(graph, "Split", [x], {"num_outputs": 2}, outputs=2)
    constant = ops.onnx_node(graph, "Constant", [], {"value": np.array([[7]])})
    results = evaluate(clipped + leaky + halves + constant, x=floats(-2, 4))
    assert results == [[-2, 1], [-1, 4], [-2], [4], [[7]]]
    with pytest.raises(TypeError, match="the attribute alpha"):
        ops.onnx_node(graph, "LeakyRelu", [x], {"alpha": None})


def test_a_custom_node_runs_python_between_other_nodes(graph, x):
    def compare(a, b):
        return np.greater.outer(a, b)

    ordered = ops.custom("Sort", np.sort, [-x]) + 1
    limits = graph.constant(np.array([0]))
    table = ops.custom("Compare", compare, [ordered, limits], dtype=bool, shape=lambda a, b: a + b)
    assert evaluate([ordered, table], x=floats(0, 3)) == [[-2, 1], [[False], [True]]]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda a: 1 / 0, "division by zero"),
        (lambda a: a.astype(np.float64), r"must return f32 \[2\], but returned f64 \[2\]"),
        (lambda a: a[:1], r"but returned f32 \[1\]"),
    ],
)
def test_a_custom_node_that_goes_wrong_fails_its_run(x, function, words):
    with pytest.raises((headrace.Error, ZeroDivisionError), match=words):
        evaluate([ops.custom("Wrong", function, [x])], x=floats(1, 2))


def test_a_thread_can_use_a_graph_while_another_is_in_a_shape_rule(graph):
    constant, inside, names = graph.constant(floats(1)).named("c"), threading.Event(), []
    asking = threading.Event()

    def ask():
        inside.wait(PATIENCE)
        asking.set()
        names.append(constant.name)

    def rule(sizes):
        inside.set()
        asking.wait(PATIENCE)
        return sizes

    thread = threading.Thread(target=ask)
    thread.start()
    assert evaluate([ops.custom("Negate", np.negative, [constant], shape=rule)]) == [[-1]]
    thread.join()
    assert names == ["c"]


def test_an_operator_is_told_the_version_of_its_own_domain(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18, "mine" : 3, "local" : 1]>
        main (float[n] x) => (float[n] y) {
            a = mine.Keep (x)
            b = local.Own (a)
            y = local.Plain (b)
        }
        <domain: "local", opset_import: ["mine" : 2]> Own (x) => (y) { y = mine.Keep (x) }
        <domain: "local", opset_import: ["" : 18]> Plain (x) => (y) { y = mine.Keep (x) }
    """)
    onnx.save(model, tmp_path / "model.onnx")
    versions = []
    headrace.register_onnx_operator(
        "mine", "Keep", lambda node: versions.append(node.opset) or node.inputs
    )
    info = headrace.inspect_onnx(tmp_path / "model.onnx")
    headrace.register_onnx_operator("mine", "Keep", None)
    assert versions == [3, 2, 3]
    assert (info.opset, info.opsets) == (18, {"": 18, "mine": 3, "local": 1})


def test_a_registered_operator_lets_a_model_load():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18, "mine" : 1]>
        roll (float[n] x) => (float[n] y) { y = mine.Roll <shift = 1, scale = 0.5> (x, "") }
    """).SerializeToString()

    def roll(node):
        assert (node.inputs[1:], node.outputs) in [([None], 1), ([], 1)]
        shift = node.attributes["shift"]
        rolled = ops.custom("Roll", lambda a: np.roll(a, shift), node.inputs[:1])
        return [rolled * node.attributes["scale"]]

    headrace.register_onnx_operator("mine", "Roll", roll)
    session = headrace.InferenceSession(model)
    headrace.register_onnx_operator("mine", "Roll", None)
    assert session.run(None, {"x": floats(2, 4, 6)})[0].tolist() == [3, 1, 2]
    with pytest.raises(headrace.UnsupportedError, match="Roll"):
        headrace.load_onnx(model)
