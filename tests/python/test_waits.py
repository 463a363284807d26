"""Every wait lets other threads run, and ends on Ctrl-C."""

import ctypes
import functools
import operator
import os
import signal
import sys
import threading

import headrace
import numpy as np
import pytest
from headrace import ops
from support import DIGITS, PATIENCE, doubler, floats


def pending_run(stream):
    return doubler().compile(stream.context).run_async(stream, {"x": floats(1)})


def pending(stream):
    return pending_run(stream).tensors["y"]


def unknown_shape(stream):
    graph = headrace.Graph()
    found = ops.non_zero(graph.placeholder("x", np.float32))
    tensor = graph.run_async(stream, {"x": floats(1, 0)}, [found]).tensors[found]
    return lambda: tensor.shape


def raised_signal(stream):
    raised = headrace.Signal()
    stream.signal(raised, 1)
    return functools.partial(raised.wait, 1)


def session_run(stream):
    session = headrace.InferenceSession(DIGITS)
    pixels = headrace.Tensor.zeros(np.uint8, (1, 1, 8, 8))
    graph = headrace.Graph()
    graph.output("pixels", graph.constant(pixels) + 1)
    feeds = graph.compile(stream.context).run_async(stream, {}).tensors
    return functools.partial(session.run, None, feeds)


def leaving_execution(stream):
    execution = headrace.ExecutionContext(stream.context)
    execution.execute("held", print, depends_on=[stream.record().future()])
    return execution.__exit__


def group_run(stream):
    group = headrace.DeviceGroup(doubler(), [stream.context])
    return functools.partial(group.run, {"x": pending(stream)})


def variable_write(stream):
    graph = headrace.Graph()
    return functools.partial(graph.write_variable, graph.variable("w", floats(0)), pending(stream))


# Each takes a stream that is held, and gives a call that waits for it.
WAITS = {
    "stream": lambda s: s.synchronize,
    "stream with a limit": lambda s: functools.partial(s.synchronize_for, PATIENCE),
    "context": lambda s: s.context.synchronize,
    "event": lambda s: s.record().synchronize,
    "signal": raised_signal,
    "result": lambda s: pending_run(s).result,
    "exception": lambda s: pending_run(s).exception,
    "future": lambda s: s.download(s.allocate(4)).wait,
    "tensor": lambda s: pending(s).wait,
    "numpy": lambda s: pending(s).numpy,
    "dlpack": lambda s: pending(s).__dlpack__,
    "shape": unknown_shape,
    "constant": lambda s: functools.partial(headrace.Graph().constant, pending(s)),
    "variable": variable_write,
    "run": lambda s: functools.partial(doubler().compile(s.context).run, s, {"x": floats(1)}),
    "session": session_run,
    "group": group_run,
    "execution": leaving_execution,
}


@pytest.fixture(autouse=True)
def no_preemption():
    """Other threads run only when this one gives up the GIL."""
    interval = sys.getswitchinterval()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(interval)
    signal.signal(signal.SIGINT, handler)


def once_the_gil_is_free(function):
    headrace.default_context().create_stream(non_blocking=True).enqueue(function)


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_releases_the_gil(name, stream, gate):
    wait = WAITS[name](stream)
    once_the_gil_is_free(lambda: gate.signal(1))
    wait()
    assert gate.value == 1


@pytest.mark.parametrize("name", WAITS)
def test_a_wait_ends_on_ctrl_c(name, stream, gate):
    wait = WAITS[name](stream)
    with pytest.raises(KeyboardInterrupt):
        once_the_gil_is_free(lambda: os.kill(os.getpid(), signal.SIGINT))
        wait()
    gate.signal(1)
    assert stream.synchronize_for(PATIENCE)


def test_ctrl_c_cancels_a_blocking_run(stream, gate, mailbox):
    model = doubler().compile(stream.context)
    descriptor = headrace.RunDescriptor(on_completed=mailbox)
    with pytest.raises(KeyboardInterrupt):
        once_the_gil_is_free(lambda: os.kill(os.getpid(), signal.SIGINT))
        model.run(stream, {"x": floats(1)}, descriptor)
    assert isinstance(mailbox.take()[1], headrace.CancelledError)


def test_synchronize_does_not_take_in_later_work(stream, gate):
    later = headrace.Signal()

    def submit_more():
        stream.wait(later, 1)
        # The pause orders nothing: it lets the wait look for signals a few times.
        threading.Timer(0.2, gate.signal, [1]).start()

    once_the_gil_is_free(submit_more)
    assert stream.synchronize_for(PATIENCE)
    assert not stream.finished()
    later.signal(1)


def lets_another_thread_in(call, milliseconds):
    """Holds the GIL that long, so that another thread demands it, and then calls.

    CPython hands over a GIL that was demanded, however briefly it is released. It also does so
    between bytecodes, so each thread's steps are C functions that a C loop calls.
    """
    start, ran = threading.Lock(), []
    start.acquire()
    theirs = map(operator.call, [start.acquire, functools.partial(ran.append, True)])
    other = threading.Thread(target=list, args=[theirs])
    other.start()
    hold = functools.partial(ctypes.PyDLL(None).usleep, milliseconds * 1000)
    steps = [functools.partial(sys.setswitchinterval, 0.001), start.release, hold, call, ran.copy]
    *_, seen = map(operator.call, steps)
    other.join()
    return bool(seen)


@pytest.mark.parametrize(
    "make",
    [
        headrace.Graph,
        lambda: headrace.load_onnx(DIGITS),
        lambda: doubler().compile(headrace.default_context()),
        lambda: headrace.DeviceGroup(doubler(), [headrace.default_context()]),
        lambda: headrace.InferenceSession(DIGITS),
    ],
    ids=["built", "loaded", "compiled", "group", "session"],
)
def test_dropping_a_model_releases_the_gil(make):
    assert any(lets_another_thread_in([make()].clear, 2**each) for each in range(5, 12))


def test_dropping_a_list_keeps_the_gil():
    assert not lets_another_thread_in([[]].clear, 32)


def test_dropping_a_monitor_does_not_deadlock_with_its_handler():
    entered, release, left = threading.Event(), threading.Event(), []

    def on_report(_):
        entered.set()
        left.append(release.wait(PATIENCE))

    monitor = headrace.Monitor(analysis_interval=0.001, on_report=on_report)
    assert entered.wait(PATIENCE)
    release.set()
    del monitor
    assert left[0]
