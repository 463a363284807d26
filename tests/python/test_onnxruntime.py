"""The parts of ONNX Runtime's interface beyond `run`."""

import gc
import json
import pickle
from pathlib import Path

import headrace
import headrace.onnxruntime as ort
import numpy as np
import onnx
import pytest
from headrace.onnxruntime import OrtValue
from headrace.onnxruntime.capi import onnxruntime_pybind11_state as state
from headrace.onnxruntime.transformers.io_binding_helper import TypeHelper
from support import floats

CPU = "CPUExecutionProvider"


def parse(text):
    return onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + text)


def scaler():
    model = parse("""scaler (float[batch] x) => (float[batch] y, int64[1] size) {
        [times] y = Mul(x, w)
        size = Shape(x)
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(2), "w"))
    return model


def open_session(model=None, options=None, **more):
    return ort.InferenceSession((model or scaler()).SerializeToString(), options, **more)


def test_the_names_on_headrace_itself_are_the_same_objects():
    assert headrace.InferenceSession is ort.InferenceSession is state.InferenceSession
    assert headrace.SessionOptions is ort.SessionOptions


def test_metadata_is_read_whatever_its_bytes(tmp_path):
    model = scaler()
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "of the model", "of the graph"
    onnx.helper.set_model_props(model, {"character": "一\n丁\0\n", "broken": "MARK"})
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString().replace(b"MARK", b"\xffabc"))
    properties = {"character": "一\n丁\0\n", "broken": "\ufffdabc"}
    assert ort.InferenceSession(path).get_modelmeta() == ort.ModelMetadata(
        "maker", "scaler", "org.example", "of the model", "of the graph", 7, properties
    )
    assert headrace.inspect_onnx(path).metadata.properties == properties


def test_ports_of_other_types_are_described_as_in_onnx_runtime():
    session = open_session(
        parse("""g (seq(float[2]) s, string[n, 1] t, optional(int64[3]) o) => (int64 n) {
            n = SequenceLength(s)
        }""")
    )
    assert [(each.type, each.shape) for each in session.get_inputs()] == [
        ("seq(tensor(float))", []),
        ("tensor(string)", ["n", 1]),
        ("optional(tensor(int64))", [3]),
    ]


def test_free_dimensions_are_fixed_by_name_and_by_denotation():
    model = scaler()
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    named, denoted = ort.SessionOptions(), ort.SessionOptions()
    named.add_free_dimension_override_by_name("batch", 3)
    denoted.add_free_dimension_override_by_denotation("DATA_BATCH", 3)
    for session in [open_session(model, named), open_session(model, denoted)]:
        assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3]
        with pytest.raises(state.InvalidArgument):
            session.run(None, {"x": floats(1)})


def test_an_initializer_of_the_options_replaces_the_models():
    options = ort.SessionOptions()
    options.add_initializer("w", OrtValue.ortvalue_from_numpy(floats(5)))
    assert open_session(options=options).run(["y"], {"x": floats(2)})[0].tolist() == [10]
    options.add_external_initializers(["w"], [OrtValue.ortvalue_from_numpy(floats(5, 6))])
    with pytest.raises(state.InvalidArgument, match='"w"'):
        open_session(options=options)


def test_options_for_parts_that_we_lack_are_accepted():
    options, run = ort.SessionOptions(), ort.RunOptions()
    options.execution_order, options.use_per_session_threads = ort.ExecutionOrder.DEFAULT, False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    run.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    with pytest.warns(UserWarning, match="cannot load the operators in libextra.so"):
        options.register_custom_ops_library("libextra.so")
    session = open_session(options=options, disabled_optimizers=["ConstantFolding"])
    assert session.run(["y"], {"x": floats(1)}, run)[0].tolist() == [2]
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_providers_keep_their_options_and_can_be_set_again():
    tuned = ("CPUExecutionProvider", {"arena_extend_strategy": 1})
    session = open_session(providers=[tuned])
    assert session.get_provider_options() == {tuned[0]: {"arena_extend_strategy": "1"}}
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider is not available"):
        session.set_providers(["CoreMLExecutionProvider"])
    assert session.get_provider_options() == session._provider_options == {tuned[0]: {}}
    assert session.run(["y"], {"x": floats(1)})[0].tolist() == [2]


@pytest.mark.parametrize(
    ("providers", "options"),
    [(None, [{}]), (CPU, None), ([CPU], [None]), ([CPU], {"arena_extend_strategy": 1})],
)
def test_providers_may_be_as_loosely_given_as_onnx_runtime_allows(providers, options):
    assert open_session(providers=providers, provider_options=options).get_providers() == [CPU]


def test_changing_a_shape_that_was_given_changes_nothing_else():
    session = open_session()
    session.get_inputs()[0].shape[0] = 1
    assert session.get_inputs()[0].shape == ["batch"] and len(set(session.get_outputs())) == 2


def test_the_saved_model_loads_and_overwrites_no_other_models_weights(tmp_path):
    for folder in ["a", "b", "c"]:
        (tmp_path / folder).mkdir()
    source, options = tmp_path / "a" / "m.onnx", ort.SessionOptions()
    onnx.save(scaler(), source, save_as_external_data=True, location="data", size_threshold=0)
    for target in [source, tmp_path / "b" / "saved.onnx"]:
        options.optimized_model_filepath = str(target)
        ort.InferenceSession(source, options)
        assert ort.InferenceSession(target).run(["y"], {"x": floats(1)})[0].tolist() == [2]
    (tmp_path / "c" / "data").write_bytes(b"mine")
    options.optimized_model_filepath = str(tmp_path / "c" / "saved.onnx")
    with pytest.raises(headrace.FileError, match="would overwrite"):
        ort.InferenceSession(source, options)
    assert (tmp_path / "c" / "data").read_bytes() == b"mine"


def test_a_seed_repeats_random_numbers():
    session = open_session(parse("g () => (float[8] y) { y = RandomUniform<shape = [8]>() }"))

    def draw(seed):
        ort.set_seed(seed)
        return [session.run(None, {})[0].tolist() for _ in range(2)]

    first = draw(1)
    assert first == draw(1) != draw(2) and first[0] != first[1]


def strange_model():
    model = scaler()
    model.graph.node[0].op_type = "Strange"
    return model


@pytest.mark.parametrize(
    ("fail", "theirs", "ours"),
    [
        (lambda: ort.InferenceSession("none.onnx"), state.NoSuchFile, headrace.NotFoundError),
        (lambda: ort.InferenceSession(b"<html>"), state.InvalidProtobuf, ValueError),
        (lambda: open_session(strange_model()), state.NotImplemented, headrace.UnsupportedError),
        (lambda: open_session().run(None, {}), state.InvalidArgument, ValueError),
    ],
)
def test_an_error_is_of_both_libraries_even_after_pickling(fail, theirs, ours):
    with pytest.raises(theirs) as raised:
        fail()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copy, theirs) and isinstance(copy, ours) and isinstance(copy, state.Fail)
    assert str(copy) == str(raised.value) and not isinstance(copy, state.EPFail)


def test_a_file_in_the_ort_format_is_named_for_what_it_is():
    with pytest.raises(state.InvalidProtobuf, match=r"ONNX Runtime's own \.ort format"):
        ort.InferenceSession(b"\x14\0\0\0ORTM" + bytes(32))


def test_a_value_shares_its_arrays_memory():
    array = floats(1, 2)
    value = OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2], "tensor(float)", 1)
    assert (value.device_name(), value.data_ptr()) == ("cpu", array.ctypes.data)
    value.update_inplace(floats(3, 4))
    assert array.tolist() == np.asarray(value).tolist() == np.from_dlpack(value).tolist() == [3, 4]
    with pytest.raises(ValueError, match=r"f32 \[2\] cannot take f32 \[1\]"):
        value.update_inplace(floats(1))


def test_a_value_takes_onnxs_numbers_for_types():
    zeros = OrtValue.ortvalue_from_shape_and_type([2, 0], onnx.TensorProto.INT64)
    assert zeros.numpy().dtype == np.int64 and zeros.tensor_size_in_bytes() == 0
    bits = np.array([0x3FC0], np.uint16)
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert value.data_type() == "tensor(bfloat16)" and float(value.numpy()[0]) == 1.5


def test_values_go_in_and_out_of_runs():
    session, x = open_session(), OrtValue.ortvalue_from_numpy(floats(1, 2))
    y, size = session.run_with_ort_values(None, {"x": x})
    assert size.data_type() == "tensor(int64)"
    assert session.run(["y"], {"x": y})[0].tolist() == [4, 8]


def test_a_sequence_passes_from_one_session_to_another_as_a_value():
    split = open_session(parse("g (float[n] x) => (seq(float[]) s) { s = SplitToSequence(x) }"))
    count = open_session(parse("g (seq(float[]) s) => (int64 n) { n = SequenceLength(s) }"))
    (parts,) = split.run_with_ort_values(["s"], {"x": OrtValue.ortvalue_from_numpy(floats(1, 2))})
    assert parts.is_tensor_sequence() and not parts.is_tensor()
    assert count.run(None, {"s": parts})[0] == 2


def test_a_binding_reads_and_fills_the_applications_memory_in_each_run():
    session, x, y = open_session(), floats(1, 2), floats(0, 0)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("size")
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    first = binding.copy_outputs_to_cpu()
    x[0] = 5
    session.run_with_iobinding(binding)
    assert y.tolist() == [10, 4] and [each.tolist() for each in first] == [[2], [2, 4]]
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data


def test_a_bound_output_may_be_the_input():
    session, value = open_session(), OrtValue.ortvalue_from_numpy(floats(1, 2))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert value.numpy().tolist() == [8, 16]


def test_a_binding_refuses_what_does_not_fit_and_stays_usable():
    session = open_session()
    binding, short = session.io_binding(), OrtValue.ortvalue_from_numpy(floats(0))
    with pytest.raises(state.InvalidArgument, match='"z" is not an output'):
        binding.bind_output("z")
    binding.bind_cpu_input("x", floats(1, 2))
    binding.bind_ortvalue_output("y", short)
    with pytest.raises(state.InvalidArgument, match='"y"'):
        session.run_with_iobinding(binding)
    binding.bind_cpu_input("x", floats(3))
    session.run_with_iobinding(binding)
    assert short.numpy().tolist() == [6]


def test_type_helper_knows_a_sessions_types():
    types = TypeHelper.get_io_numpy_type_map(open_session())
    assert types == {"x": np.float32, "y": np.float32, "size": np.int64}


def test_a_profile_has_each_run_and_kernel(tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session, forgotten = open_session(options=options), open_session(options=options)
    for _ in range(3):
        session.run(None, {"x": floats(1, 2)})
    events = json.loads(Path(session.end_profiling()).read_text())
    kernels = [each for each in events if each["name"] == "times_kernel_time"]
    assert [(each["cat"], each["args"]["op_name"]) for each in kernels] == [("Node", "Mul")] * 3
    assert [each["cat"] for each in events if each["name"] == "model_run"] == ["Session"] * 3
    assert session.get_profiling_start_time_ns() > 0 and open_session().end_profiling() == ""
    del forgotten
    gc.collect()
    assert len(list(tmp_path.iterdir())) == 2


def test_setting_providers_ends_the_profile_and_starts_another(tmp_path):
    options = ort.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = open_session(options=options)
    session.set_providers([(CPU, {"arena_extend_strategy": 1})])
    (first,) = tmp_path.iterdir()
    second = Path(session.end_profiling())
    del session
    gc.collect()
    assert sorted(tmp_path.iterdir()) == sorted([first, second])
