import logging
import queue

import headrace
import numpy as np
import pytest
from support import PATIENCE, eventually, floats


def test_the_cpu_is_the_first_device(context):
    cpu = headrace.devices()[0]
    assert (cpu.id, cpu.kind, cpu.warp_size) == ("cpu", headrace.DeviceKind.cpu, None)
    assert context.properties.to_dict()["supported_types"] == [each.name for each in headrace.DType]
    assert any(driver.available for driver in headrace.drivers())


def test_a_missing_device_is_an_error_that_names_it():
    with pytest.raises(headrace.Error, match="cuda:77"):
        headrace.Context("cuda:77")


def test_a_stream_has_its_options(context):
    stream = context.create_stream(priority=-1, non_blocking=True, name="urgent")
    assert (stream.priority, stream.non_blocking, stream.name) == (-1, True, "urgent")
    assert stream.context == context != headrace.Context("cpu")
    assert stream in set(context.streams())
    assert context.default_stream() == context.legacy_stream() != context.per_thread_stream()


def test_an_upload_takes_the_data_as_it_is_at_the_call(stream, gate):
    buffer = stream.allocate(16)
    data = floats(1, 2)
    stream.fill(buffer, 7, np.float32)
    stream.upload(buffer.slice(8, 8), data)
    data[:] = 0
    download = stream.download(buffer, np.float32)
    assert not download.done()
    gate.signal(1)
    assert download.result().tolist() == [7, 7, 1, 2]


def test_bytes_are_copied_between_buffers(stream):
    source, destination = stream.allocate(2), stream.context.memory_pool.allocate_pinned(4)
    stream.upload(source, b"hi")
    stream.fill(destination, np.uint8(ord("!")))
    stream.copy(destination, source)
    stream.synchronize()
    assert destination.host_array().tobytes() == b"hi!!"


def test_a_value_wait_holds_its_stream_until_the_write(context, stream):
    flag = stream.allocate(8)
    flag.store_value(0, bits=64)
    stream.wait_value(flag, -1, headrace.WaitCondition.equal, bits=64)
    assert not stream.synchronize_for(0.01)
    assert stream.name in context.describe_stalls()
    context.create_stream().write_value(flag, 2**64 - 1, bits=64)
    context.synchronize()
    assert flag.load_value() == 2**32 - 1


def test_events_and_signals_order_streams(context, stream, gate):
    order, finished = [], headrace.Signal()
    start = stream.record()
    stream.enqueue(lambda: order.append("first"))
    end = stream.record()
    other = context.create_stream()
    other.wait(end)
    other.enqueue(lambda: order.append("second"))
    other.signal(finished, 5)
    assert not end.finished() and not finished.wait_for(5, 0)
    gate.signal(1)
    finished.wait(5)
    assert order == ["first", "second"]
    assert 0 <= end.elapsed_since(start) < PATIENCE


def test_what_host_work_raises_comes_back_as_the_same_exception(stream, mailbox):
    failure, skipped = KeyError("mine"), []

    def fail():
        raise failure

    stream.enqueue(fail)
    stream.enqueue(lambda: skipped.append(1))
    stream.callback(mailbox)
    event = stream.record()
    with pytest.raises(KeyError) as raised:
        stream.synchronize()
    assert raised.value is failure is stream.exception() is event.exception() is mailbox.take()[0]
    assert raised.traceback[-1].name == "fail"
    assert not skipped
    stream.clear_error()
    assert stream.exception() is None


def test_waiting_for_its_own_stream_is_refused(stream):
    stream.enqueue(stream.synchronize)
    with pytest.raises(headrace.DeadlockError):
        stream.synchronize()


def test_a_full_stream_refuses_work_until_there_is_room(context):
    stream, gate = context.create_stream(max_pending=1), headrace.Signal()
    stream.wait(gate, 1)
    with pytest.raises(headrace.UnavailableError):
        stream.enqueue(print)
    room = stream.when_room()
    assert not room.done()
    gate.signal(1)
    assert room.result() is None


def test_the_pool_keeps_to_its_limit():
    context = headrace.Context("cpu", memory_limit=4 << 20)
    buffer = context.default_stream().allocate(1 << 20)
    assert context.memory_pool.statistics().bytes_in_use == buffer.size
    with pytest.raises(MemoryError) as raised:
        context.default_stream().allocate(8 << 20)
    assert raised.value.code is headrace.ErrorCode.out_of_memory


def test_a_shutdown_can_cancel_parked_work(context, stream, gate):
    event = stream.record()
    context.shutdown(headrace.ShutdownMode.cancel).result()
    with pytest.raises(headrace.CancelledError):
        event.synchronize()


def test_a_future_times_out_chains_and_calls_back(mailbox):
    signal = headrace.Signal()
    future = signal.future(1)
    chained = future.then(lambda _: signal.future(2)).then(lambda _: signal.value)
    future.add_done_callback(mailbox)
    with pytest.raises(TimeoutError):
        future.result(0.001)
    signal.signal(1)
    assert mailbox.take() == (future,)
    assert not chained.done()
    signal.signal(2)
    assert chained.result() == 2
    assert isinstance(chained.then(lambda _: 1 / 0).exception(), ZeroDivisionError)


def test_the_librarys_messages_reach_a_logger():
    records = queue.Queue()
    logger = logging.Logger("test", logging.INFO)
    logger.addFilter(records.put)
    headrace.set_logger(logger)
    try:
        context = headrace.Context("auto")
        record = records.get(timeout=PATIENCE)
    finally:
        headrace.set_logger(None)
    assert record.levelno == logging.INFO and context.device in record.getMessage()


@pytest.mark.parametrize(
    ("misuse", "kind", "words"),
    [
        (lambda s, b: s.enqueue(3), TypeError, "expected a function, got 3"),
        (lambda s, b: s.fill(b, 1), TypeError, "give a dtype"),
        (lambda s, b: s.fill(b, 1, "i8"), TypeError, "numpy.float32"),
        (lambda s, b: s.write_value(b, 2**32), ValueError, "does not fit in 32 bits"),
        (lambda s, b: s.write_value(b, 1, bits=16), ValueError, "32 or 64"),
        (lambda s, b: s.download(b, np.float64), ValueError, "whole number of f64"),
        (lambda s, b: s.upload(b, floats(1, 2)), ValueError, "8"),
        (lambda s, b: s.synchronize_for(float("nan")), TypeError, "timeout"),
    ],
)
def test_misuse_is_refused_at_the_call(stream, misuse, kind, words):
    with pytest.raises(kind, match=words):
        misuse(stream, stream.allocate(4))
    assert stream.finished()


def test_synchronize_raises_the_error_of_a_default_stream_that_has_finished(context):
    context.default_stream().enqueue(lambda: 1 / 0)
    assert eventually(lambda: context.default_stream().finished())
    with pytest.raises(ZeroDivisionError):
        context.synchronize()
