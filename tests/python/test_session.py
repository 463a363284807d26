import asyncio
from concurrent.futures import ThreadPoolExecutor

import headrace
import numpy as np
import onnx.parser
import pytest
from headrace import InferenceSession, NodeArg, backend
from onnx import helper
from support import PATIENCE, floats

MODEL = onnx.parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 18]>
    pick (float[n] data, int64[1] index, bool[?, 2] unused) => (float[1] picked, float[n] negated) {
        picked = Gather(data, index)
        negated = Neg(data)
    }
""")
FEEDS = {"data": floats(3, 4), "index": np.array([1]), "unused": np.ones((1, 2), bool)}


def lists(arrays):
    return [array.tolist() for array in arrays]


@pytest.fixture
def session():
    return InferenceSession(MODEL.SerializeToString(), device="cpu")


def test_run_gives_the_outputs_that_are_asked_for(session):
    assert lists(session.run(None, FEEDS)) == lists(session.run([], FEEDS)) == [[4], [-3, -4]]
    named = session.run(output_names=["negated", "picked"], input_feed=FEEDS, run_options=None)
    assert type(named) is list and lists(named) == [[-3, -4], [4]]


def test_lists_take_the_type_of_their_input_and_arrays_do_not(session):
    assert lists(session.run(["picked"], {"data": [5, 6], "index": [0]})) == [[5]]
    with pytest.raises(headrace.InvalidArgumentError, match="expected f32, got i64"):
        session.run(None, FEEDS | {"data": np.array([5, 6])})


def test_an_unknown_output_is_refused_with_the_known_ones(session):
    with pytest.raises(ValueError, match=r'"pick" is not an output.*"picked", "negated"'):
        session.run(["pick"], FEEDS)
    with pytest.raises(TypeError, match="must be a list"):
        session.run("picked", FEEDS)


def test_inputs_and_outputs_are_described_as_in_onnx_runtime(session):
    assert session.get_inputs() == [
        NodeArg("data", "tensor(float)", ["n"]),
        NodeArg("index", "tensor(int64)", [1]),
        NodeArg("unused", "tensor(bool)", [None, 2]),
    ]
    assert [(each.name, each.shape) for each in session.get_outputs()] == [
        ("picked", [1]),
        ("negated", ["n"]),
    ]


def test_a_path_options_and_providers_are_taken(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(MODEL.SerializeToString())
    options = headrace.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = headrace.GraphOptimizationLevel.ORT_DISABLE_ALL
    providers = [("TensorrtExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="TensorrtExecutionProvider is not available"):
        session = InferenceSession(path, options, providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert "CPUExecutionProvider" in headrace.get_available_providers()
    assert lists(session.run(None, FEEDS))[0] == [4]
    with pytest.raises(ValueError, match="not both"):
        InferenceSession(path, providers=providers, device="cpu")


def test_run_async_calls_back_with_the_outputs(session, mailbox):
    session.run_async(["picked"], FEEDS, mailbox, "mine")
    outputs, user_data, error = mailbox.take()
    assert (lists(outputs), user_data, error) == ([[4]], "mine", "")


def test_run_async_calls_back_with_the_error(session, mailbox):
    session.run_async(None, FEEDS | {"index": [9]}, mailbox, None)
    outputs, _, error = mailbox.take()
    assert outputs == [] and "9" in error


def test_run_async_can_be_awaited(session):
    async def main():
        return await session.run_async(["picked"], FEEDS)

    assert lists(asyncio.run(main())) == [[4]]


def test_terminate_stops_runs_until_it_is_cleared(session):
    options = headrace.RunOptions()
    options.terminate, options.logid = True, "search"
    with pytest.raises(headrace.CancelledError, match='the run "search"'):
        session.run(None, FEEDS, options)
    options.terminate = False
    assert lists(session.run(None, FEEDS, options))[0] == [4]


def test_threads_share_a_session(session):
    def negate(number):
        return session.run(["negated"], {"data": floats(number), "index": [0]})[0].item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(negate, range(500))) == [-number for number in range(500)]


@pytest.mark.parametrize("inputs", [FEEDS, list(FEEDS.values())])
def test_the_backend_runs_a_model(inputs):
    outputs = backend.prepare(MODEL, "CPU", optimize=False).run(inputs)
    assert lists(outputs) == lists(backend.run_model(MODEL, inputs)) == [[4], [-3, -4]]
    assert outputs["picked"] is outputs[0]


def test_the_backend_runs_a_node_with_an_input_left_out():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert lists(backend.run_node(node, [floats(-9, 9), np.float32(2)])) == [[-9, 2]]
    with pytest.raises(ValueError, match="but 1 came"):
        backend.run_node(node, [floats(1)])


def test_the_backend_knows_what_it_cannot_run():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:77")
    strange = onnx.ModelProto.FromString(MODEL.SerializeToString())
    strange.graph.node[1].op_type = "Strange"
    assert backend.is_compatible(MODEL) and not backend.is_compatible(strange)
    with pytest.raises(headrace.UnsupportedError, match="Strange"):
        backend.prepare(strange)


def test_a_small_request_does_not_queue_behind_large_ones():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        repeat (float[n] x, int64 steps) => (float[n] y) {
            y = Loop(steps, "", x) <body=f(int64 i, bool go, float[] a) => (bool on, float[] b) {
                on = Identity(go)
                b = Neg(a)
            }>
        }
    """)
    session = InferenceSession(model.SerializeToString(), device="cpu")
    endless = {"x": np.zeros(10_000, np.float32), "steps": np.array(1 << 60)}
    large = [session.run_async(None, endless) for _ in range(6)]
    try:
        small = session.run_async(None, {"x": floats(2), "steps": np.array(3)})
        assert lists(small.result(PATIENCE)) == [[-2]]
    finally:
        for run in large:
            run.cancel()
