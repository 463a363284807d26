import json
import threading

import headrace
import pytest
from support import PATIENCE, doubler, floats


@pytest.fixture
def execution(context):
    with headrace.ExecutionContext(context, backoff=0) as execution:
        yield execution


def test_operations_follow_their_dependencies(execution):
    order, signal = [], headrace.Signal()
    execution.add_dependency("infer", "load")
    answer = execution.execute("infer", lambda info: [*order, info.id])
    execution.execute("open", lambda info: order.append(info.id), depends_on=[signal.future(1)])
    execution.execute("load", lambda info: order.append(info.id), depends_on=["open"])
    assert execution.statistics().waiting == 3
    signal.signal(1)
    assert answer.result() == ["open", "load", "infer"]


def test_a_returned_run_is_awaited(execution):
    model = doubler().compile(execution.context)
    future = execution.execute("run", lambda info: model.run_async(info.stream, {"x": floats(4)}))
    assert future.result()["y"].tolist() == [8]


def test_a_failure_reaches_its_future_and_its_dependents(execution):
    failed = execution.execute("divide", lambda _: 1 / 0, retries=3)
    dependent = execution.execute("show", print, depends_on=["divide"])
    assert isinstance(failed.exception(), ZeroDivisionError)
    with pytest.raises(headrace.DependencyFailedError, match="ZeroDivisionError: division by zero"):
        dependent.result()
    assert execution.statistics().retries == 0


def test_an_error_of_a_transient_kind_is_retried(execution):
    def flaky(info):
        if info.attempt < 3:
            raise headrace.UnavailableError("not yet")
        return info.attempt

    assert execution.execute("flaky", flaky, retries=5).result() == 3
    assert execution.error_handler.statistics().by_code == {headrace.ErrorCode.unavailable: 2}


def test_running_work_sees_its_cancellation(execution, mailbox):
    started, cancelled = threading.Event(), threading.Event()

    def work(info):
        started.set()
        cancelled.wait(PATIENCE)
        mailbox(info.stop_token.stop_requested())

    future = execution.execute("work", work)
    assert started.wait(PATIENCE)
    future.cancel()
    cancelled.set()
    assert mailbox.take() == (True,)
    assert isinstance(future.exception(), headrace.CancelledError)


def test_a_paused_context_refuses_work_and_is_healthy(execution):
    execution.pause().result()
    with pytest.raises(headrace.PausedError):
        execution.execute("late", print)
    health = execution.check_health().result()
    assert health.healthy and health.components["device"].healthy
    execution.resume()
    assert not execution.is_paused()


def test_resources_are_released_once(context):
    released = []
    with headrace.ExecutionContext(context) as execution:
        for name in "first", "left":
            execution.track_resource(name, [name], "list", 10, released.extend)
        assert execution.use_resource("left") == ["left"]
        assert execution.statistics().to_dict()["resources"] == {"list": {"count": 2, "bytes": 20}}
        execution.untrack_resource("first").result()
        assert released == ["first"]
    assert released == ["first", "left"]


def test_dropping_the_context_does_not_wait_and_its_work_completes(context):
    signal = headrace.Signal()
    future = headrace.ExecutionContext(context).execute("held", lambda _: signal.wait(1) or 5)
    signal.signal(1)
    assert future.result() == 5


def test_the_parts_lend_streams_and_time_work(execution):
    stream = execution.stream_pool.acquire()
    seconds = execution.event_manager.time(stream, lambda: stream.enqueue(int)).result()
    execution.stream_pool.release(stream)
    assert 0 < seconds < PATIENCE
    assert execution.statistics().events.timings == 1


def test_a_monitor_reports_runs_and_spans(context, stream, tmp_path):
    monitor = headrace.Monitor(calibrate=False)
    monitor.add_device(context)
    with monitor.start_operation("frame 7", context, type="decode", metadata={"camera": "left"}):
        doubler().run(stream, {"x": floats(1)}, ["y"])
        stream.synchronize()
    monitor.enabled = False
    monitor.start_operation("unseen", context, type="off").end()
    report = monitor.analyze(PATIENCE)
    (device,) = report.devices
    types = {each.type for each in device.types}
    assert {"run", "decode"} <= types and "off" not in types
    assert 0 < device.utilization <= 1 and 0 < device.busy <= report.window
    assert json.loads(json.dumps(report.to_dict()))["devices"][0]["device"] == "cpu"
    assert json.loads(report.format(headrace.ReportFormat.json))["verdict"] == report.verdict
    report.save(tmp_path / "trace.json", headrace.ReportFormat.chrome_trace)
    assert "frame 7" in (tmp_path / "trace.json").read_text()


def test_a_monitor_calls_back_with_reports(context, mailbox):
    monitor = headrace.Monitor(analysis_interval=0.01, on_report=mailbox, calibrate=False)
    assert mailbox.take()[0].dropped_events == 0
    with pytest.raises(headrace.NotFoundError):
        monitor.start_operation("stray", context)
