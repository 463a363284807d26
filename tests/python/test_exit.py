"""The interpreter exits with its own status and in silence, whatever is in flight."""

import pytest
from support import run_script

START = """
    import sys, threading, time, numpy, headrace
    context = headrace.Context("cpu")
    stream = context.create_stream()
    never, started = headrace.Signal(), threading.Event()
    feeds = {"pixels": numpy.load("demo/test_images.npy")}

    class SlowToFinalize:
        '''Gives other threads their turn while the interpreter is being torn down.'''
        def __del__(self, sleep=time.sleep):
            sleep(0.1)
    sys.slow_to_finalize = SlowToFinalize()
"""

IN_FLIGHT = {
    "a parked stream with callbacks behind it": """
        stream.wait(never, 1)
        stream.enqueue(print)
        stream.callback(print)
        stream.record().future().add_done_callback(print)
    """,
    "runs with handlers": """
        model = headrace.load_onnx("demo/digits.onnx").compile(context)
        descriptor = headrace.RunDescriptor(on_completed=lambda *_: started.set())
        for _ in range(2000):
            model.run_async(stream, feeds, descriptor)
        started.wait()
    """,
    "host work that submits itself again": """
        def again():
            stream.enqueue(again)
            started.set()
        again()
    """,
    "host work that never ends": """
        def spin():
            started.set()
            while True:
                time.sleep(0.001)
        stream.enqueue(spin)
        started.wait()
    """,
    "host work that waits": """
        stream.enqueue(lambda: (started.set(), never.wait(1)))
        started.wait()
    """,
    "daemon threads that wait and run": """
        session = headrace.InferenceSession("demo/digits.onnx")
        def serve():
            while session.run(None, feeds):
                started.set()
        threading.Thread(target=never.wait, args=[1], daemon=True).start()
        threading.Thread(target=serve, daemon=True).start()
        started.wait()
    """,
    "operations and resources": """
        execution = headrace.ExecutionContext(context)
        execution.track_resource("file", object(), "file", 1, lambda _: None)
        execution.execute("held", lambda info: (info.stream.wait(never, 1), started.set()))
        execution.execute("next", print, depends_on=["held"])
        started.wait()
    """,
    "a monitor that reports": """
        monitor = headrace.Monitor(analysis_interval=0.001, on_report=lambda _: started.set())
        started.wait()
    """,
    "a failure that holds a Python exception": """
        stream.enqueue(lambda: 1 / 0)
        stream.record().future().wait()
    """,
}


@pytest.mark.parametrize("name", IN_FLIGHT)
def test_exit_is_clean_with(name):
    result = run_script(START, IN_FLIGHT[name], "sys.exit(7)")
    assert (result.returncode, result.stdout, result.stderr) == (7, "", "")


def test_a_forked_child_can_run_its_parents_session():
    child = """
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        session = headrace.InferenceSession("demo/digits.onnx")
        expected = session.run(None, feeds)[0]
        def check():
            numpy.testing.assert_array_equal(session.run(None, feeds)[0], expected)
        process = multiprocessing.get_context("fork").Process(target=check)
        process.start()
        process.join()
        sys.exit(process.exitcode)
    """
    result = run_script(START, child)
    assert (result.returncode, result.stderr) == (0, "")


def test_children_forked_while_other_threads_plan_and_run_async_can_do_both():
    script = """
        import itertools, os, signal, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        session = headrace.InferenceSession("demo/digits.onnx")
        context = session.executable.context
        model = headrace.load_onnx("demo/digits.onnx").compile(context, plan_cache_size=1)
        pixels = numpy.load("demo/test_images.npy")
        stop = threading.Event()

        def plan():
            for count in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                model.prepare({"pixels": pixels[: 1 + count % 50].shape})

        def keep_pending():
            while not stop.is_set():
                session.run_async(None, {"pixels": pixels}).result()

        threads = [threading.Thread(target=work) for work in (plan, keep_pending)]
        for thread in threads:
            thread.start()
        failures = 0
        for _ in range(40):
            child = os.fork()
            if child == 0:
                signal.alarm(20)
                try:
                    model.run(context.create_stream(), {"pixels": pixels[:7]})
                    session.run_async(None, {"pixels": pixels}).result()
                    os._exit(0)
                finally:
                    os._exit(1)
            failures += os.waitpid(child, 0)[1] != 0
        stop.set()
        sys.exit(failures)
    """
    result = run_script(START, script)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_forked_child_can_use_the_variables_and_tensors_of_pending_runs():
    script = """
        import os, signal, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        graph, gate, context = headrace.Graph(), headrace.Signal(), headrace.Context("cpu")
        w = graph.variable("w", numpy.float32([1]))
        x = graph.placeholder("x", numpy.float32)
        total = (w + x).named("total")
        grow = graph.assign(w, total)
        feed = {"x": headrace.Tensor(numpy.float32([2]))}
        held = context.create_stream(non_blocking=True)
        held.wait(gate, 1)
        graph.run_async(held, feed, [], [grow])
        for _ in range(4):
            graph.run_async(held, feed, [total])
        if os.fork() == 0:
            signal.alarm(20)
            stream = context.create_stream(non_blocking=True)
            totals = [graph.run(stream, feed, [total], [grow])["total"].item() for _ in range(5)]
            os._exit(totals != [3, 5, 7, 9, 11])
        gate.signal(1)
        sys.exit(os.wait()[1] != 0)
    """
    result = run_script(START, script)
    assert (result.returncode, result.stderr) == (0, "")
