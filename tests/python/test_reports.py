import json
import time

import headrace
import pytest
from headrace.reports import merge_reports, worker_report
from support import doubler, floats


def record(context, runs, host):
    model = doubler().compile(context)
    monitor = headrace.Monitor(calibrate=False)
    monitor.add_device(context)
    for _ in range(runs):
        model.run({"x": floats(1)})
    return json.loads(json.dumps(worker_report(monitor.analyze(), host)))


def test_periods_lie_on_the_monotonic_clock_and_add_up_to_the_busy_time(context):
    before = time.monotonic()
    device = record(context, 3, "a")["devices"][0]
    edges = [edge for period in device["periods"]["busy"] for edge in period]
    assert edges == sorted(edges)
    assert before - 0.01 < edges[0] < edges[-1] < time.monotonic() + 0.01
    assert sum(edges[1::2]) - sum(edges[::2]) == pytest.approx(device["busy"], abs=1e-7)


def test_reports_merge_by_host_and_device(context):
    reports = [record(context, runs, host) for runs, host in [(2, "a"), (3, "b"), (4, "a")]]
    reports[2]["process"] += 1
    merged = merge_reports(reports)
    assert list(merged.devices) == [("a", "cpu"), ("b", "cpu")]
    first, second = merged.devices.values()
    assert (first.operations, second.operations) == (6, 3)
    assert (len(first.processes), len(second.processes)) == (2, 1)
    assert [totals.count for totals in first.operators.values()] == [6]
    assert "a cpu" in merged.summary()


def test_time_in_which_two_processes_are_busy_counts_once(context):
    reports = [record(context, 1, "a") for _ in range(2)]
    reports[0]["devices"][0]["periods"] = {"observed": [[0, 6]], "busy": [[1, 3], [5, 6]]}
    reports[1]["devices"][0]["periods"] = {"observed": [[2, 8]], "busy": [[2, 4]]}
    device = merge_reports(reports).devices["a", "cpu"]
    assert (device.busy, device.observed, device.utilization) == (4, 8, 0.5)


def test_a_gpu_has_its_number_on_the_host(context, monkeypatch):
    class OnGpu:
        def to_dict(self):
            nothing = headrace.Monitor().analyze().to_dict()
            parts = {key: [{"device": "cuda:1 #2"}] for key in ["devices", "runs_by_name"]}
            return nothing | parts

        def periods(self, device):
            return self

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 3")
    report = worker_report(OnGpu())
    assert report["devices"][0]["device"] == report["runs_by_name"][0]["device"] == "cuda:3"


def test_every_run_call_takes_a_name(context, stream):
    graph, feeds = doubler(), {"x": floats(1)}
    model = graph.compile(context)
    monitor = headrace.Monitor(calibrate=False)
    monitor.add_device(context)
    model.run(feeds, name="a")
    model.run_async(stream, feeds, headrace.RunDescriptor(name="b")).result()
    model.run_async(stream, feeds, headrace.RunDescriptor(name="b"), name="c").result()
    model.run_async_into(stream, feeds, {"y": floats(0)}, name="d").result()
    graph.run(stream, feeds, ["y"], name="e")
    graph.run_async(stream, feeds, ["y"], name="f").result()
    graph.run_async_into(stream, feeds, {"y": floats(0)}, name="g").result()
    headrace.DeviceGroup(graph, [context]).run(feeds, name="h")
    report = monitor.analyze()
    assert [runs.name for runs in report.runs_by_name] == list("abcdefgh")
    assert report.runs.counts.total() == report.lifetime_runs.succeeded == 8
    assert 0 < report.runs.latency.p50 <= report.runs.latency.max < report.window


def test_a_missed_deadline_is_in_the_report_and_in_merged_ones(context, stream):
    model = doubler().compile(context)
    monitor = headrace.Monitor(calibrate=False)
    monitor.add_device(context)
    with pytest.raises(TimeoutError, match='the run "search"'):
        model.run(stream, {"x": floats(1)}, headrace.RunDescriptor(timeout=0), name="search")
    report = monitor.analyze()
    assert report.findings[0].kind == headrace.FindingKind.missed_deadline
    assert report.missed_deadlines[0].cause == headrace.DelayCause.submission
    merged = merge_reports([json.loads(json.dumps(worker_report(report, "a")))] * 2)
    assert merged.devices["a", "cpu"].runs_by_name["search"].missed_deadline == 2
    assert "'search': 0 succeeded, 2 late" in merged.summary()
