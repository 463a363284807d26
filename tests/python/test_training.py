import headrace
import numpy as np
import onnx
import pytest
from headrace import ops
from support import DIGITS, ROOT, floats


def test_numpy_and_headrace_read_each_others_files(tmp_path):
    graph = headrace.Graph()
    weight = graph.variable("layer/重み", floats(1, 2))
    count = graph.variable("count", np.array(7))
    headrace.save_variables(graph, tmp_path / "ours.npz")
    with np.load(tmp_path / "ours.npz") as saved:
        assert {name: saved[name].tolist() for name in saved} == {"layer/重み": [1, 2], "count": 7}
    for number, save in enumerate([np.savez, np.savez_compressed]):
        save(tmp_path / "theirs.npz", **{"layer/重み": floats(3, number), "count": number, "x": 0})
        headrace.load_variables(graph, tmp_path / "theirs.npz")
        assert np.asarray(graph.read_variable(weight)).tolist() == [3, number]
        assert np.asarray(graph.read_variable(count)) == number


def test_chosen_weights_of_a_model_become_variables():
    names = [each.name for each in onnx.load(DIGITS).graph.initializer]

    def chosen(variables):
        return [each.name for each in headrace.load_onnx(DIGITS, variables=variables).variables]

    assert chosen(False) == []
    assert chosen(True) == names
    assert chosen(names[-2:]) == names[-2:]
    assert chosen(lambda weight: len(weight.shape) == 1) == names[1::2]
    with pytest.raises(headrace.NotFoundError, match="stranger"):
        chosen(["stranger"])
    with pytest.raises(ZeroDivisionError):
        chosen(lambda weight: 1 / 0)


def test_the_statistics_of_a_batch_norm_stay_constants():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        g (float[1, 1] x) => (float[1, 1] y)
        <float[1] scale = {2}, float[1] bias = {1}, float[1] mean = {0}, float[1] variance = {1}> {
            shared = Identity(variance)
            y = BatchNormalization(x, scale, bias, mean, shared)
        }""")
    graph = headrace.load_onnx(model.SerializeToString(), variables=True)
    assert [each.name for each in graph.variables] == ["scale", "bias"]


@pytest.mark.parametrize("optimiser, options", [("adam", {}), ("sgd", {"momentum": 0.9})])
def test_fine_tuning_teaches_a_loaded_model_new_labels(context, optimiser, options):
    graph = headrace.load_onnx(DIGITS, variables=True)
    with np.load(ROOT / "demo" / "training.npz") as digits:
        pixels, labels = digits["images"][:64], 9 - digits["labels"][:64].astype(np.int64)
    chances = ops.log_softmax(graph.value("scores"))
    loss = -ops.mean(ops.gather_elements(chances, graph.constant(labels[:, None]), 1))
    weights = graph.variables
    update = getattr(headrace, optimiser)(
        weights, headrace.gradients(loss, weights), 0.01, **options
    )
    model, step = graph.compile(context), graph.compile(context, [], update)

    def accuracy():
        return np.mean(model.run({"pixels": pixels})["scores"].argmax(1) == labels)

    assert accuracy() < 0.1
    for _ in range(150):
        step.run({"pixels": pixels})
    assert accuracy() > 0.9


def test_a_query_that_sees_no_key_adds_nothing_to_the_gradients(context):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 23]>
        g (float[1,1,N,4] q, float[1,1,3,4] k, bool[N,3] mask) => (float[1,1,N,4] y) {
            y = Attention(q, k, k, mask)
        }""")
    graph = headrace.load_onnx(model.SerializeToString())
    [slope] = headrace.gradients(ops.sum(graph.value("y")), [graph.value("k")])
    step = graph.compile(context, [slope])
    q, k = np.random.default_rng(0).normal(size=(2, 1, 1, 3, 4)).astype(np.float32)
    mask = np.array([[True, False, True], [True, True, True], [False, False, False]])

    with_it = step.run({"q": q, "k": k, "mask": mask})[slope]
    without = step.run({"q": q[:, :, :2], "k": k, "mask": mask[:2]})[slope]
    np.testing.assert_allclose(with_it, without, atol=1e-6, equal_nan=False)
