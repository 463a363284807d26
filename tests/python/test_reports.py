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
            return {"devices": [{"device": "cuda:1 #2"}], "operators": [], "findings": []}

        def periods(self, device):
            return self

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5, 3")
    assert worker_report(OnGpu())["devices"][0]["device"] == "cuda:3"
