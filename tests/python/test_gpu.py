"""The package on the GPU that HEADRACE_TEST_DEVICE names."""

import asyncio
import os

import headrace
import numpy as np
import pytest
from headrace import backend
from onnx import helper
from support import DIGITS, Foreign, doubler, floats

DEVICE = os.environ.get("HEADRACE_TEST_DEVICE", "cuda:0")
pytestmark = pytest.mark.skipif(
    not backend.supports_device(DEVICE), reason=f"this machine has no {DEVICE}"
)
cuda_only = pytest.mark.skipif("cuda" not in DEVICE, reason="DLPack has streams only on CUDA")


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
