import gc
import weakref

import headrace
import numpy as np
import pytest
from headrace import DType, Tensor, ops
from support import Foreign, doubler, eventually, floats, run_script

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
GRID.flags.writeable = False


@pytest.mark.parametrize("shape", [(2, 3), (), (0, 2)])
@pytest.mark.parametrize("dtype", DType)
def test_every_type_passes_through_a_run(dtype, shape):
    data = (1 + np.arange(np.prod(shape, dtype=int))).astype(dtype.numpy_dtype).reshape(shape)
    graph = headrace.Graph()
    y = ops.transpose(graph.placeholder("x", data.dtype, shape))
    assert y.dtype is dtype and dtype.itemsize == data.itemsize
    np.testing.assert_array_equal(graph.run({"x": data}, [y])[y], data.T, strict=True)


@pytest.mark.parametrize("dtype", DType)
def test_every_type_passes_through_dlpack_without_a_copy(dtype):
    data = np.ones(3, dtype.numpy_dtype)
    tensor = headrace.from_dlpack(Foreign(Tensor(data)))
    assert tensor.dtype is dtype and np.shares_memory(tensor.numpy(), data)
    if dtype is not DType.bf16:  # NumPy's DLPack lacks it.
        assert headrace.from_dlpack(data).dtype is dtype
        back = np.from_dlpack(tensor)
        assert back.dtype == data.dtype and np.shares_memory(back, data)


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
@pytest.mark.parametrize("writeable", [True, False])
def test_a_feed_is_read_in_stream_order_and_not_copied(stream, gate, wrap, writeable):
    data = floats(1, 2)
    view = data[:]
    view.flags.writeable = writeable
    run = doubler().run_async(stream, {"x": wrap(view)}, ["y"])
    data[:] = 5
    gate.signal(1)
    assert run.result()["y"].tolist() == [10, 10]


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
def test_a_feed_lives_until_its_run_ends_and_no_longer(stream, gate, wrap):
    data = floats(1, 2)
    alive = weakref.ref(data)
    run = doubler().run_async(stream, {"x": wrap(data)}, ["y"])
    del data
    gc.collect()
    assert alive() is not None
    gate.signal(1)
    assert eventually(lambda: alive() is None)
    assert run.result()["y"].tolist() == [2, 4]


@pytest.mark.parametrize("export", [Tensor.numpy, np.asarray, np.from_dlpack, Tensor.__dlpack__])
def test_an_export_holds_the_memory_for_as_long_as_it_lives(context, stream, export):
    exported = export(Tensor.empty(stream, DType.u8, [4096]))
    assert context.memory_pool.statistics().bytes_in_use == 4096
    del exported
    assert context.memory_pool.statistics().bytes_in_use == 0


def test_a_result_is_not_copied(stream):
    run = doubler().run_async(stream, {"x": floats(1)}, ["y"])
    assert run.result()["y"].ctypes.data == run.tensors["y"].buffer.native_handle


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
@pytest.mark.parametrize(
    "data",
    [
        GRID.T,
        GRID[::-1, ::2],
        np.broadcast_to(GRID[0], (2, 2, 4)),
        np.frombuffer(bytes(1) + GRID.tobytes(), np.float32, offset=1),
    ],
)
def test_any_layout_can_be_fed(data, wrap):
    np.testing.assert_array_equal(doubler().run({"x": wrap(data)}, ["y"])["y"], 2 * data)


def test_the_other_byte_order_can_be_fed():
    swapped = GRID.astype(GRID.dtype.newbyteorder())
    np.testing.assert_array_equal(doubler().run({"x": swapped}, ["y"])["y"], 2 * GRID)


@pytest.mark.parametrize("make", [Tensor, headrace.from_dlpack])
def test_a_tensor_never_makes_read_only_memory_writeable(make):
    assert not np.shares_memory(make(GRID).numpy(), GRID)


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign, Tensor])
def test_a_run_fills_the_callers_array(context, wrap):
    out = np.zeros_like(GRID)
    doubler().compile(context).run_async_into({"x": GRID}, {"y": wrap(out)}).wait()
    np.testing.assert_array_equal(out, 2 * GRID)


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
@pytest.mark.parametrize("out", [GRID, np.zeros((4, 3), np.float32).T])
def test_an_array_that_cannot_be_filled_in_place_is_refused(out, wrap):
    with pytest.raises((ValueError, BufferError), match="must be writeable"):
        doubler().run_async_into({"x": GRID}, {"y": wrap(out)})


@pytest.mark.parametrize("data", [np.ones(1, np.complex64), Foreign(np.ones(1, np.complex64)), "a"])
def test_other_types_are_refused_by_name(data):
    with pytest.raises(headrace.UnsupportedError, match=r'"x": .* is not a type of tensor'):
        doubler().run({"x": data}, ["y"])


def test_a_producer_from_before_version_1_is_understood():
    class Old(Foreign):
        def __dlpack__(self, stream=None):
            return self.source.__dlpack__()

    data = floats(1, 2)
    assert np.shares_memory(headrace.from_dlpack(Old(data)).numpy(), data)
    assert np.shares_memory(np.from_dlpack(Old(Tensor(data))), data)


def test_the_consumer_chooses_the_version_and_whether_to_copy():
    data = floats(1, 2)
    tensor = Tensor(data)
    assert '"dltensor"' in repr(tensor.__dlpack__())
    assert '"dltensor_versioned"' in repr(tensor.__dlpack__(max_version=(1, 3)))
    for copy in np.from_dlpack(tensor, copy=True), np.array(tensor):
        assert copy.tolist() == [1, 2] and not np.shares_memory(copy, data)


def test_host_memory_has_no_stream_and_stays_on_the_host():
    tensor = Tensor(floats(1))
    producer = Foreign(tensor)
    headrace.from_dlpack(producer, headrace.default_context().default_stream())
    assert producer.streams == [None] and tensor.__dlpack_device__() == (1, 0)
    with pytest.raises(ValueError, match="only a tensor on CUDA takes a stream"):
        tensor.__dlpack__(stream=2)
    with pytest.raises(BufferError, match=r"\(2, 0\) was asked for"):
        tensor.__dlpack__(dl_device=(2, 0))


def test_without_ml_dtypes_only_bf16_arrays_are_missing():
    result = run_script("""
        import sys
        sys.modules["ml_dtypes"] = sys.modules["onnx"] = None
        import headrace
        print(headrace.Tensor([1.5]).numpy())
        headrace.Tensor.zeros(headrace.DType.bf16, [1]).numpy()
    """)
    assert result.stdout == "[1.5]\n"
    assert "UnsupportedError: NumPy has no bfloat16: install ml_dtypes" in result.stderr
