"""Files and calls that bend ONNX's rules in the ways that ONNX Runtime accepts."""

import headrace
import numpy as np
import onnx
import pytest
from headrace import backend, ops
from numpy.testing import assert_array_equal
from text_models import build, check, f32, i64, launches, load, normal

X = f32([1, -2])


def test_nodes_may_come_in_any_order_within_and_around_subgraphs_and_functions():
    text = """g (float[2] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (a) {
                a = Loop(two, "", b) <body = l (i, go, s) => (go, u) {
                    u = Add(v, s)  v = Neg(late) }>
                b = local.Square(x)
            }, else_branch = e () => (other) { other = Identity(later) }>
        later = Abs(late)
        late = Relu(x) }
        <domain: "local", opset_import: ["" : 17]>
        Square (x) => (y) { y = Mul(t, t)  t = Neg(x) }"""
    check(build(text, two=i64(2)), {"x": X, "c": np.True_}, [-1, 4])
    check(build(text, two=i64(2)), {"x": X, "c": np.False_}, [1, 0])


def test_a_subgraph_reads_an_outer_value_until_it_takes_over_its_name():
    text = """g (float[2] x, bool c) => (y) {
        y = If(c) <then_branch = t () => (b) { a = Neg(x)  x = Relu(a)  b = Add(a, x) },
                   else_branch = e () => (d) { d = Identity(x) }> }"""
    check(build(text), {"x": X, "c": np.True_}, [-1, 4])


@pytest.mark.parametrize(
    ("nodes", "cycle"),
    [
        (
            "y = Neg(a)  a = Add(x, c)  b = Relu(a)  c = Abs(b)",
            'Add "a" -> Relu "b" -> Abs "c" -> Add',
        ),
        ("y = Add(x, y)", 'Add "y" -> Add "y"'),
        (
            """y = If(x) <then_branch = t () => (a) { a = Neg(z) }, else_branch = e () => (x) {}>
            z = Abs(y)""",
            'If "y" -> Abs "z" -> If "y"',
        ),
        (
            """y = If(x) <then_branch = t () => (a) { a = Neg(b)  b = Abs(a) },
                          else_branch = e () => (x) {}>""",
            'Neg "a" -> Abs "b" -> Neg "a"',
        ),
    ],
)
def test_a_cycle_is_spelled_out(nodes, cycle):
    with pytest.raises(headrace.InvalidArgumentError, match="cycle: " + cycle):
        load(build(f"g (bool x) => (y) {{ {nodes} }}"))


def test_an_output_that_is_listed_twice_is_given_twice():
    model = build("g (float[2] x) => (a, a, x, b, x) { a = Relu(x)  b = Neg(x) }")
    expected = [[1, 0], [1, 0], X, -X, X]
    check(model, {"x": X}, *expected)
    assert_array_equal(backend.run_model(model, [X]), expected)
    session = load(model)
    assert [each.name for each in session.get_outputs()] == ["a", "a", "x", "b", "x"]
    assert list(session.executable.run({"x": X})) == ["a", "x", "b"]


ONE_NAME = "g (float[n,n] a, float[n,n] b) => (y) { y = Mul(a, b) }"


def test_one_name_may_stand_for_several_sizes():
    a, b = normal(2, 3), normal(1, 3)
    check(build(ONE_NAME), {"a": a, "b": b}, a * b)
    with pytest.raises(headrace.InvalidArgumentError, match=r"Mul.*\[2,3\] and \[3,3\]"):
        load(build(ONE_NAME)).run(None, {"a": a, "b": normal(3, 3)})


def test_a_gradient_does_not_take_two_sizes_of_one_name_to_be_equal():
    graph = headrace.load_onnx(build(ONE_NAME).SerializeToString())
    (slope,) = headrace.gradients(ops.sum(graph.value("y")), [graph.value("b")])
    feeds = {"a": f32([[1, 2], [3, 4]]), "b": f32([[0, 0]])}
    assert graph.run(feeds, [slope])[slope].tolist() == [[4, 6]]


def test_placeholders_that_are_added_in_code_keep_their_rule():
    graph = headrace.load_onnx(build(ONE_NAME).SerializeToString())
    total = graph.placeholder("c", f32, ["n"]) + graph.placeholder("d", f32, ["n"])
    with pytest.raises(headrace.InvalidArgumentError, match='n is 2 in input "c"'):
        graph.run({"c": X, "d": X[:1]}, [total])


def test_the_sizes_that_the_file_declares_are_reported():
    text = """g (float[n,3,"?","?"] x, float[5,1,3] s, int64[k] to) => (
          float[n,3,16,"?"] big, float[rows,?] any, float[a,b,c] h,
          float[7] wrong, float[1,2] flat) {
        big = Resize(x, "", scales)  any = Reshape(x, to)  "", h = LSTM<hidden_size = 4>(s, w, r)
        wrong = Shape(s)  flat = Relu(to) }"""
    session = load(build(text, scales=f32([1, 1, 2, 2]), w=normal(1, 16, 3), r=normal(1, 16, 4)))
    assert session.get_inputs()[0].shape == ["n", 3, "?", "?"]
    shapes = [each.shape for each in session.get_outputs()]
    assert shapes == [["n", 3, 16, "?"], ["rows", None], [1, 1, 4], [3], ["k"]]


def test_a_declared_size_that_is_wrong_changes_no_result_and_stops_no_split():
    model = build('g (float[batch,"?","?"] x) => (float[1,5,5] y) { y = Neg(x) }')
    x = normal(4, 2, 3)
    check(model, {"x": x}, -x)
    contexts = [headrace.Context("cpu") for _ in range(2)]
    group = headrace.DeviceGroup(headrace.load_onnx(model.SerializeToString()), contexts)
    assert_array_equal(group.run_split_async({"x": x}).result()["y"], -x)


DEFAULTS = """g (float[n,2] x, float[2,k] w, float[k] bias, int64[2] to) => (y) {
    t = Neg(w)  p = MatMul(x, t)  s = Add(p, bias)  y = Reshape(s, to) }"""
WEIGHTS = {"w": f32([[1, 2], [3, 4]]), "bias": f32([10, 20]), "to": i64([1, -1])}


def test_an_input_that_has_an_initializer_may_be_fed():
    session, x = load(build(DEFAULTS, **WEIGHTS)), f32([[1, 1]])
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert [each.name for each in session.get_overridable_initializers()] == list(WEIGHTS)
    cases = [
        ({}, [[6, 14]]),
        ({"bias": [0, 1]}, [[-4, -5]]),
        ({"bias": f32([2, 2])}, [[-2, -4]]),
        ({"w": f32([[1], [1]])}, [[8, 18]]),
        ({"to": i64([-1, 1])}, [[6], [14]]),
        ({"w": f32([[1], [1]]), "bias": f32([5])}, [[3]]),
        ({"bias": f32([0, 0]), "to": i64([2, 1])}, [[-4], [-6]]),
        ({"bias": None}, [[6, 14]]),
    ]
    for feeds, expected in cases * 2:
        assert session.run(None, {"x": x, **feeds})[0].tolist() == expected
    with pytest.raises(headrace.InvalidArgumentError, match='"w" has the wrong shape'):
        session.run(None, {"x": x, "w": normal(3, 2)})


def test_a_default_that_does_not_fit_fails_only_the_runs_that_rely_on_it():
    text = "g (float[6] x, int64[2] to) => (y) { y = Reshape(x, to) }"
    session, x = load(build(text, to=i64([4, 4]))), normal(6)
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert session.run(None, {"x": x, "to": i64([2, 3])})[0].shape == (2, 3)
    with pytest.raises(headrace.InvalidArgumentError, match=r"cannot reshape \[6\] to \[4,4\]"):
        session.run(None, {"x": x})


def test_a_graph_and_a_device_group_take_such_a_feed_too():
    graph = headrace.load_onnx(build(DEFAULTS, **WEIGHTS).SerializeToString())
    feeds = {"x": f32([[1, 1]]), "bias": f32([0, 1])}
    assert graph.run(feeds, ["y"])["y"].tolist() == [[-4, -5]]
    group = headrace.DeviceGroup(graph, [headrace.Context("cpu")])
    assert group.run_async(feeds).result()["y"].tolist() == [[-4, -5]]
    assert group.run_async({"x": feeds["x"]}).result()["y"].tolist() == [[6, 14]]


def test_it_is_folded_and_packed_while_nobody_feeds_it():
    def kernels(model, **shapes):
        return [(each.kernel, each.fused) for each in launches(model, **shapes)]

    constants = build(DEFAULTS, **WEIGHTS)
    del constants.graph.input[1:]
    assert kernels(build(DEFAULTS, **WEIGHTS), x=[1, 2]) == kernels(constants, x=[1, 2])
    assert len(kernels(constants, x=[1, 2])) == 1
    assert len(kernels(build(DEFAULTS, **WEIGHTS), x=[1, 2], w=[2, 2])) == 2


def test_a_branch_folds_it_too():
    text = """g (float[2] x, float[2] w, bool c) => (y) {
        y = If(c) <then_branch = t () => (a) { n = Neg(w)  a = Max(x, n) },
                   else_branch = e () => (b) { b = Identity(x) }> }"""
    model = build(text, w=f32([5, -5]), c=np.True_)
    assert [each.fused for each in launches(model)] == [""]
    check(model, {"x": X}, [1, 5])
    check(model, {"x": X, "w": f32([-3, 3])}, [3, -2])
    check(model, {"x": X, "c": np.False_}, X)


def test_before_ir_version_4_a_weight_among_the_inputs_is_a_constant():
    session = load(build(DEFAULTS, 8, ir=3, **WEIGHTS))
    assert session.get_overridable_initializers() == []
    with pytest.raises(headrace.InvalidArgumentError, match='"bias" is not an input'):
        session.run(None, {"x": f32([[1, 1]]), "bias": X})


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_an_input_of_rank_0_takes_any_tensor_of_one_element(shape):
    text = """g (float[2] x, int64 at) => (y, z) {
        y = Gather(x, at)  n = NonZero(x)  z = Gather<axis = 1>(n, at) }"""
    check(build(text), {"x": X, "at": np.ones(shape, i64)}, -2, [1])
    with pytest.raises(headrace.InvalidArgumentError, match=r"expected \[\], got \[2\]"):
        load(build(text)).run(None, {"x": X, "at": i64([0, 1])})


def test_a_feed_of_none_is_left_out():
    session = load(build("g (float[2] x) => (y) { y = Neg(x) }"))
    assert_array_equal(session.run(None, {"x": X, "sid": None})[0], -X)
    assert_array_equal(session.executable.run({"x": X, "sid": None})["y"], -X)
    with pytest.raises(headrace.InvalidArgumentError, match='"x" is not fed'):
        session.run(None, {"x": None})


@pytest.mark.parametrize(
    "node",
    [
        """Loop(n, "", x) <body = b (int64 i, bool c, float[2] s, float[2] w = {1,2}) => (c, t) {
            t = Add(s, w) }>""",
        """Loop(n, "", x) <body = b (float[2] w = {1,2}, int64 i, bool c, float[2] s) => (c, t) {
            t = Add(s, w) }>""",
        """Scan(x, steps) <num_scan_inputs = 1, body = b (s, each, float[2] w = {1,2}) => (t) {
            t = Add(s, w) }>""",
        """If(yes) <then_branch = a (float[2] w = {3,6}) => (t) { t = Add(x, w) },
                    else_branch = b () => (u) { u = Neg(x) }>""",
    ],
)
def test_a_subgraph_may_list_its_initializers_as_inputs(node):
    text = f"g (float[2] x, bool yes) => (y) {{ y = {node} }}"
    check(build(text, 9, ir=3, n=i64(3), steps=f32([0, 0, 0])), {"x": X, "yes": np.True_}, [4, 4])


@pytest.mark.parametrize(("op", "expected"), [("MaxPool", 4), ("AveragePool", 3.5), ("LpPool", 5)])
def test_a_pool_window_may_be_longer_than_its_input(op, expected):
    text = f"g (float[1,1,h,1] x) => (y) {{ y = {op}<kernel_shape = [5,1], strides = [4,1]>(x) }}"
    check(build(text), {"x": f32([3, 4]).reshape(1, 1, 2, 1)}, [[[[expected]]]], rtol=1e-6)
    check(build(text), {"x": f32([[[[3]]]])}, np.zeros((1, 1, 0, 1)))
    with pytest.raises(headrace.InvalidArgumentError, match="a window of 5 does not fit"):
        load(build(text.replace("[4,1]", "[1,1]"))).run(None, {"x": f32([[[[3]]]])})


def test_of_two_initializers_with_one_name_the_last_counts():
    model = build("g (float[2] x) => (y) { y = Add(x, w) }", w=f32(1))
    model.graph.initializer.append(onnx.numpy_helper.from_array(f32([10, 20]), "w"))
    check(model, {"x": X}, [11, 18])


def test_only_attributes_that_begin_with_two_underscores_are_ignored():
    check(build('g (float[2] x) => (y) { y = Neg<__note = "a">(x) }'), {"x": X}, -X)
    with pytest.raises(headrace.UnsupportedError, match="the attribute _note"):
        load(build('g (float[2] x) => (y) { y = Neg<__note = "a", _note = 1>(x) }'))


@pytest.mark.parametrize("declared", ["", "[a,b]"])
@pytest.mark.parametrize("empty", [(5, 0), (0, 0), (0,)])
def test_an_empty_part_of_a_concat_may_have_another_shape(empty, declared):
    declared = declared or str(list(empty))
    text = f"""g (float{declared if len(empty) > 1 else "[a]"} e, float[2,m] x) => (y, size) {{
        y = Concat<axis = 1>(e, x, e)  size = Shape(y) }}"""
    check(build(text), {"e": np.zeros(empty, f32), "x": normal(2, 3)}, normal(2, 3), [2, 3])


def test_a_part_that_might_be_empty_says_nothing_of_the_other_sizes():
    text = """g (float[5,a] e, float[n,m] x) => (size) {
        y = Concat<axis = 1>(e, x)  size = Shape<end = 1>(y) }"""
    check(build(text), {"e": np.zeros((5, 0), f32), "x": normal(2, 3)}, [2])
    with pytest.raises(headrace.InvalidArgumentError, match=r"cannot join \[5,1\] and \[2,3\]"):
        load(build(text)).run(None, {"e": normal(5, 1), "x": normal(2, 3)})
