"""The package on the GPU that HEADRACE_TEST_DEVICE names."""

import asyncio
import ctypes
import os
import shutil
from pathlib import Path

import headrace
import numpy as np
import onnx
import pytest
from headrace import backend
from headrace.onnxruntime import OrtValue
from onnx import helper
from support import DIGITS, Foreign, doubler, floats, run_script

DEVICE = os.environ.get("HEADRACE_TEST_DEVICE", "cuda:0")
pytestmark = pytest.mark.skipif(
    not backend.supports_device(DEVICE), reason=f"this machine has no {DEVICE}"
)
cuda_only = pytest.mark.skipif("cuda" not in DEVICE, reason="DLPack has streams only on CUDA")

STAND_IN = Path(os.environ.get("LD_LIBRARY_PATH", "").split(":")[-1])
stand_in_only = pytest.mark.skipif(STAND_IN.name != "stand-in", reason="it needs CUDA's stand-in")


def output_of(*script):
    result = run_script(*script)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip(), result.stderr


@pytest.fixture
def context():
    return headrace.Context(DEVICE)


@pytest.fixture
def model(context):
    return doubler().compile(context)


def test_results_stay_on_the_device_and_arrays_are_copies(model, stream):
    run = model.run_async(stream, {"x": floats(1, 2)})

    async def main():
        return await model.run_async(stream, {"x": run.tensors["y"]})

    assert asyncio.run(main())["y"].tolist() == [4, 8]
    tensor = run.tensors["y"]
    assert tensor.device == DEVICE and tensor.to_host().device == "cpu"
    assert np.from_dlpack(tensor, device="cpu").tolist() == np.asarray(tensor).tolist() == [2, 4]
    with pytest.raises(ValueError, match="only have a copy"):
        np.asarray(tensor, copy=False)
    with pytest.raises(BufferError, match="only by a copy"):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)


def test_a_provider_and_the_backend_pick_the_device():
    provider = "CUDAExecutionProvider" if "cuda" in DEVICE else "OpenCLExecutionProvider"
    session = headrace.InferenceSession(DIGITS, providers=[provider, "CPUExecutionProvider"])
    assert session.get_providers() == [provider, "CPUExecutionProvider"]
    assert backend.prepare(DIGITS, DEVICE).executable.context.device == DEVICE
    (negated,) = backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [floats(1)], DEVICE)
    assert negated.tolist() == [-1]


def test_bound_values_stay_on_the_device():
    kind, text = DEVICE.partition(":")[0], "g (float[2] x) => (float[2] y) { y = Add(x, x) }"
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + text)
    session = headrace.InferenceSession(model.SerializeToString(), device=DEVICE)
    x = OrtValue.ortvalue_from_numpy(floats(0, 0), kind, 0)
    x.update_inplace(floats(1, 2))
    (y,) = session.run_with_ort_values(None, {"x": x})
    assert y.device_name() == x.device_name() == kind and y.numpy().tolist() == [2, 4]

    binding, on_host = session.io_binding(), floats(0, 0)
    binding.bind_ortvalue_input("x", y)
    binding.bind_ortvalue_output("y", x)
    session.run_with_iobinding(binding)
    assert x.numpy().tolist() == [4, 8]
    binding.bind_output("y", "cpu", 0, np.float32, [2], on_host.ctypes.data)
    session.run_with_iobinding(binding)
    assert on_host.tolist() == [4, 8]
    for place in ["cpu", kind]:
        binding.bind_output("y", place)
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == place
        assert binding.copy_outputs_to_cpu()[0].tolist() == [4, 8]


@cuda_only
def test_device_memory_is_bound_by_its_address_and_run_on_the_users_stream(stream):
    options = {"user_compute_stream": str(stream.native_handle), "gpu_mem_limit": 1 << 28}
    session = headrace.InferenceSession(DIGITS, providers=[("CUDAExecutionProvider", options)])
    assert session.executable.context.memory_pool.statistics().limit == 1 << 28
    pixels = np.load(DIGITS.with_name("test_images.npy"))[:1]
    x = OrtValue.ortvalue_from_numpy(pixels, "cuda", 0)
    y = OrtValue.ortvalue_from_shape_and_type([1, 10], np.float32, "cuda", 0)
    binding = session.io_binding()
    binding.bind_input("pixels", "cuda", 0, np.uint8, x.shape(), x.data_ptr())
    binding.bind_output("scores", "cuda", 0, np.float32, y.shape(), y.data_ptr())
    session.run_with_iobinding(binding)
    (expected,) = headrace.InferenceSession(DIGITS).run(None, {"pixels": pixels})
    np.testing.assert_allclose(y.numpy(), expected, atol=1e-4)


@cuda_only
def test_a_producer_is_given_the_stream_of_the_run(model, stream):
    source = model.run_async({"x": floats(1)}).tensors["y"]
    producer = Foreign(source)
    assert model.run(stream, {"x": producer})["y"].tolist() == [4]
    assert producer.streams == [stream.native_handle]
    imported = headrace.from_dlpack(producer)
    assert imported.buffer.native_handle == source.buffer.native_handle
    assert imported.__dlpack_device__() == (2, 0) and imported.numpy().tolist() == [2]


@cuda_only
def test_an_import_is_ready_only_after_the_stream_that_its_producer_was_given(model, stream, gate):
    source = model.run_async(stream.context.create_stream(), {"x": floats(1)}).tensors["y"]
    imported = headrace.from_dlpack(Foreign(source), stream)
    run = model.run_async(stream.context.create_stream(), {"x": imported})
    assert not imported.ready() and not run.wait_for(0.01)
    gate.signal(1)
    assert run.result()["y"].tolist() == [4]


@cuda_only
def test_an_export_is_ordered_after_its_run_unless_the_consumer_declines(model, stream, gate):
    tensor = model.run_async(stream, {"x": floats(1)}).tensors["y"]
    tensor.__dlpack__(stream=-1)
    assert not tensor.ready()
    with pytest.raises(ValueError, match="not 0"):
        tensor.__dlpack__(stream=0)
    gate.signal(1)
    tensor.__dlpack__(stream=2)
    assert tensor.ready()


@cuda_only
def test_a_copy_is_made_on_the_device(model):
    class Copying(Foreign):
        def __dlpack__(self, **options):
            return self.source.__dlpack__(copy=True, **options)

    source = model.run_async({"x": floats(1)}).tensors["y"]
    copy = headrace.from_dlpack(Copying(source))
    assert copy.device == DEVICE and copy.numpy().tolist() == [2]
    assert copy.buffer.native_handle != source.buffer.native_handle


@stand_in_only
def test_managed_memory_is_used_in_place_by_whichever_gpu_runs(model, stream):
    class Managed(Foreign):
        def __dlpack_device__(self):
            return 13, 0

    switch = ctypes.CDLL("libcuda.so.1").stand_in_set
    second = headrace.Context("cuda:1")
    switch(b"managed=1")
    try:
        source = doubler().compile(second).run_async({"x": floats(1)}).tensors["y"]
        source.wait()
    finally:
        switch(b"managed=0")
    assert model.run(stream, {"x": Managed(source)})["y"].tolist() == [4]
    assert headrace.from_dlpack(Managed(source), second.create_stream()).device == "cuda:1"


@stand_in_only
def test_listing_providers_does_not_start_cuda():
    script = """
        import ctypes, headrace
        print(*headrace.get_available_providers())
        print(ctypes.CDLL("libcuda.so.1").stand_in_count(b"starts"))
    """
    assert output_of(script)[0] == "CUDAExecutionProvider CPUExecutionProvider\n0"


@stand_in_only
@pytest.mark.parametrize(
    "variable, value", [("CUDA_VISIBLE_DEVICES", ""), ("HEADRACE_STAND_IN", "stub")]
)
def test_cuda_is_not_listed_where_it_plainly_cannot_work(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    script = "import headrace; print(*headrace.get_available_providers())"
    assert output_of(script)[0] == "CPUExecutionProvider"


@stand_in_only
def test_a_session_takes_the_cpu_if_the_gpu_cannot_compile(monkeypatch):
    monkeypatch.setenv("HEADRACE_STAND_IN", "architecture=35")
    providers, warning = output_of("""
        import headrace
        listed = headrace.get_available_providers()
        print(*headrace.InferenceSession("demo/digits.onnx", providers=listed).get_providers())
    """)
    assert providers == "CPUExecutionProvider" and "sm_35" in warning


@stand_in_only
def test_nvrtc_is_found_among_the_packages_even_after_a_search_has_failed(monkeypatch, tmp_path):
    toolkits = [*Path("/usr/local").glob("cuda*/lib64"), *Path("/usr/lib").glob("*-linux-gnu")]
    if any((folder / "libnvrtc.so.12").exists() for folder in toolkits):
        pytest.skip("this machine has an NVRTC 12 of its own")
    for variable in ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"]:
        monkeypatch.delenv(variable, raising=False)
    shutil.copy(STAND_IN / "libcuda.so.1", tmp_path)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("HEADRACE_STAND_IN", "version=12020")
    installed = tmp_path / "packages" / "nvidia" / "cuda_nvrtc" / "lib"
    before, after = output_of(f"""
        import os, shutil, sys
        sys.path.append({str(tmp_path / "packages")!r})
        import headrace
        print(headrace.get_available_providers()[0], headrace.Context("auto").device)
        os.makedirs({str(installed)!r})
        shutil.copy({str(STAND_IN / "libnvrtc.so.12")!r}, {str(installed)!r})
        print(headrace.get_available_providers()[0], headrace.Context("auto").device)
    """)[0].splitlines()
    assert (before, after) == ("CPUExecutionProvider cpu", "CUDAExecutionProvider cuda:0")


@pytest.mark.skipif("opencl" not in DEVICE, reason="it is about OpenCL")
def test_a_processor_under_opencl_is_not_listed_as_a_provider():
    if not all(each.name.startswith(("pthread", "cpu")) for each in headrace.devices()[1:]):
        pytest.skip("this machine has a GPU")
    assert headrace.get_available_providers() == ["CPUExecutionProvider"]


@stand_in_only
@pytest.mark.parametrize(
    "granted, visible, device",
    [
        ("1", None, "cuda:1"),
        ("3", "3", "cuda:0"),
        ("3", "2,3", "cuda:1"),
        ("GPU-a", "GPU-a", "cuda:0"),
    ],
)
def test_rays_gpu_is_found_whether_or_not_ray_hides_the_others(
    monkeypatch, granted, visible, device
):
    from headrace.ray import _gpu_for

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert _gpu_for(granted) == device
