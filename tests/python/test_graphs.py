import pickle

import headrace
import numpy as np
import pytest
from headrace import DType, RunDescriptor, ops
from support import DIGITS, doubler, floats


def test_a_loaded_model_runs_on_a_stream_and_gives_outputs_by_name():
    context = headrace.Context("cpu")
    stream = context.create_stream(priority=-1)
    model = headrace.load_onnx(str(DIGITS)).compile(context)
    pixels = np.load(DIGITS.with_name("test_images.npy"))
    outputs = model.run_async(stream, {"pixels": pixels}).result()
    assert (
        outputs["scores"].argmax(1) == np.load(DIGITS.with_name("test_labels.npy"))
    ).mean() > 0.95
    assert model.inputs[0].to_dict() == {
        "name": "pixels",
        "dtype": "u8",
        "shape": ["batch", 1, 8, 8],
    }


def test_optimisation_can_be_switched_off(context):
    graph = headrace.load_onnx(DIGITS.read_bytes())
    plain, fused = (
        graph.compile(context, optimize=optimize).prepare({"pixels": (1, 1, 8, 8)})
        for optimize in (False, True)
    )
    assert len(plain.launches) > len(fused.launches) > 0


def test_a_model_is_described_and_a_bad_one_is_refused(tmp_path):
    info = headrace.inspect_onnx(DIGITS)
    assert info.operators["Conv"] == 2 and not info.unsupported
    assert set(info.operators) <= set(headrace.onnx_operators())
    with pytest.raises(headrace.Error, match=r"absent\.onnx"):
        headrace.load_onnx(tmp_path / "absent.onnx")
    with pytest.raises(headrace.InvalidArgumentError):
        headrace.load_onnx(DIGITS.read_bytes()[:100])
    with pytest.raises(TypeError, match="its path or its bytes"):
        headrace.load_onnx(3)


def test_values_are_keys_and_tell_their_types():
    graph = headrace.Graph()
    x = graph.placeholder("x", DType.f32, ["batch", None, 2])
    y = (x + 1).named("y")
    assert (x.shape, repr(y)) == (("batch", None, 2), '<Value "y" f32 [batch,?,2]>')
    assert {x: 1}[graph.value("x")] == 1 and x != y
    results = graph.run({x: np.zeros((1, 1, 2), np.float32)}, [y])
    assert y in results and results[y] is results["y"]


def test_results_are_found_by_value_whatever_their_names(context):
    graph = headrace.Graph()
    x = graph.constant(floats(5, 7))
    values, indices = ops.top_k(x, 1)
    results = graph.run({}, [values, indices])
    assert (len(results), results[values].item(), results[indices].item()) == (2, 7, 1)
    assert pickle.loads(pickle.dumps(results)) == results
    with pytest.raises(KeyError):
        results[x]
    graph.output("best", values)
    assert graph.compile(context).run({})[values].item() == 7


def test_gradient_descent_fits_a_variable(stream):
    graph = headrace.Graph()
    w = graph.variable("w", floats(0, 0))
    error = w - graph.constant(floats(3, -1))
    (slope,) = headrace.gradients(ops.sum(error * error), [w])
    step = graph.compile(stream.context, [], [graph.assign(w, w - 0.25 * slope)])
    for _ in range(30):
        step.run_async(stream, {})
    np.testing.assert_allclose(graph.read_variable(w), [3, -1], rtol=1e-6)
    graph.write_variable(w, floats(8, 9))
    assert graph.run({}, [w])[w].tolist() == [8, 9]


def test_pending_results_feed_a_run_on_another_stream(context, stream, gate):
    model = doubler().compile(context)
    first = model.run_async(stream, {"x": floats(1)})
    second = model.run_async(context.create_stream(), {"x": first.tensors["y"]})
    assert not second.done() and repr(first.tensors["y"]) == "<Tensor f32, pending>"
    assert first.tensors["y"].written() == first.event
    gate.signal(1)
    assert second.result()["y"].tolist() == [4]


def test_a_descriptor_orders_a_run_and_reports_on_it(context):
    signal, calls = headrace.Signal(), []
    descriptor = RunDescriptor(
        on_scheduled=lambda _, error: calls.append(error),
        on_completed=lambda results, _: calls.append(results["y"].numpy().tolist()),
        waits=[(signal, 1)],
        signals=[(signal, 2)],
    )
    run = doubler().compile(context).run_async({"x": floats(2)}, descriptor)
    assert not run.wait_for(0.01)
    signal.signal(1)
    run.wait()
    assert (calls, signal.value) == ([None, [4]], 2)


def test_a_run_is_stopped_by_cancel_by_a_token_and_by_its_timeout(stream, gate):
    model, source = doubler().compile(stream.context), headrace.StopSource()
    runs = [
        model.run_async(stream, {"x": floats(1)}, descriptor)
        for descriptor in (None, RunDescriptor(stop_token=source.token), RunDescriptor(timeout=0))
    ]
    runs[0].cancel()
    source.request_stop()
    assert [run.exception().code.name for run in runs] == ["cancelled", "cancelled", "timeout"]


@pytest.mark.parametrize(
    ("feeds", "kind", "words"),
    [
        ({}, headrace.InvalidArgumentError, '"x" is not fed'),
        ({"x": np.ones(1)}, ValueError, "expected f32, got f64"),
        ({"z": floats(1)}, ValueError, '"z" is not an input'),
        ({3: floats(1)}, TypeError, "expected a name or a Value, got 3"),
        ([floats(1)], TypeError, "expected a mapping"),
    ],
)
def test_wrong_feeds_are_refused_at_the_call(stream, feeds, kind, words):
    with pytest.raises(kind, match=words):
        doubler().compile(stream.context).run_async(stream, feeds)


def test_a_group_shares_requests_and_splits_batches():
    graph = headrace.Graph()
    graph.output("y", graph.placeholder("x", np.float32, ["batch", 2]) * 3)
    group = headrace.DeviceGroup(graph, [headrace.Context("cpu") for _ in range(2)], name="pair")
    x = np.arange(16, dtype=np.float32).reshape(8, 2)
    for run in group.run, group.run_split:
        np.testing.assert_array_equal(run({"x": x})["y"], 3 * x)
    group.contexts[0].shutdown().result()
    for run in group.run_async, group.run_split_async:
        np.testing.assert_array_equal(run({"x": x}, timeout=60).result()["y"], 3 * x)
    assert sum(device.rows for device in group.statistics().devices) == 18
    assert [replica.context for replica in group.replicas] == group.contexts
