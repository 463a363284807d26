"""Joins the monitor reports of several processes into one, by host and device."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from headrace._core import PerformanceReport

Period = tuple[float, float]
WorkerReport = dict[str, Any]

_LISTS_BY_DEVICE = [
    "devices",
    "operators",
    "findings",
    "runs_by_name",
    "runs_by_stream",
    "missed_deadlines",
]


def _physical(device: str) -> str:
    """Each process numbers from 0 the CUDA devices that it may see."""
    # A monitor tells a second context of one device apart as "cuda:0 #2".
    device = device.partition(" #")[0]
    kind, _, number = device.partition(":")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    if kind != "cuda" or int(number) >= len(visible) or not visible[int(number)]:
        return device
    return f"cuda:{visible[int(number)].strip()}"


def worker_report(report: PerformanceReport, host: str | None = None) -> WorkerReport:
    """The report as plain data that can be pickled or sent as JSON, with where it was made."""
    plain: WorkerReport = report.to_dict()
    for index, device in enumerate(plain["devices"]):
        device["periods"] = report.periods(index).to_dict()
    for key in _LISTS_BY_DEVICE:
        for part in plain[key]:
            part["device"] = _physical(part["device"])
    return {**plain, "host": host or socket.gethostname(), "process": os.getpid()}


def _union(periods: Iterable[Period]) -> list[Period]:
    joined: list[Period] = []
    for start, end in sorted(periods):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(joined[-1][1], end))
        else:
            joined.append((start, end))
    return joined


def _length(periods: Iterable[Period]) -> float:
    return sum(end - start for start, end in _union(periods))


@dataclass
class Totals:
    """The finished work of one type or one name. Times are in seconds."""

    count: int = 0
    total: float = 0
    max: float = 0

    def _add(self, count: int, total: float, longest: float) -> None:
        self.count += count
        self.total += total
        self.max = max(self.max, longest)


@dataclass
class RunTotals:
    """How the runs of one name or stream ended. Percentiles cannot be joined, so it has bounds."""

    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    missed_deadline: int = 0
    worst_p99: float = 0
    """The highest of any one report, in seconds. That of all the runs is no higher."""
    max: float = 0

    def _add(self, runs: dict[str, Any]) -> None:
        for outcome, count in runs["counts"].items():
            setattr(self, outcome, getattr(self, outcome) + count)
        self.worst_p99 = max(self.worst_p99, runs["latency"]["p99"])
        self.max = max(self.max, runs["latency"]["max"])


@dataclass
class MergedDevice:
    """All that the processes of one host did on one device."""

    name: str
    processes: set[int] = field(default_factory=set)
    operations: int = 0
    failed: int = 0
    gigaflop: float = 0
    peak_bytes_in_use: dict[int, int] = field(default_factory=dict)
    """Of each process's pool."""
    types: dict[str, Totals] = field(default_factory=dict)
    operators: dict[tuple[str, str], Totals] = field(default_factory=dict)
    """By type and name."""
    findings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Of each kind, the one that would save the most. Each is as one process saw it."""
    runs_by_name: dict[str, RunTotals] = field(default_factory=dict)
    runs_by_stream: dict[str, RunTotals] = field(default_factory=dict)
    _observed: list[Period] = field(default_factory=list, repr=False)
    _busy: list[Period] = field(default_factory=list, repr=False)

    @property
    def observed(self) -> float:
        """The seconds in which any process was recording."""
        return _length(self._observed)

    @property
    def busy(self) -> float:
        """The seconds in which any process had work running. Overlaps count once."""
        return _length(self._busy)

    @property
    def utilization(self) -> float:
        observed = self.observed
        return min(1.0, self.busy / observed) if observed else 0.0

    @property
    def gigaflops(self) -> float:
        busy = self.busy
        return self.gigaflop / busy if busy else 0.0

    def _add(self, process: int, device: dict[str, Any]) -> None:
        self.processes.add(process)
        self.operations += device["operations"]
        self.failed += device["failed"]
        self.gigaflop += device["gigaflops"] * device["busy"]
        peaks = self.peak_bytes_in_use
        peaks[process] = max(peaks.get(process, 0), device["peak_bytes_in_use"])
        self._observed += map(tuple, device["periods"]["observed"])
        self._busy += map(tuple, device["periods"]["busy"])
        for each in device["types"]:
            totals = self.types.setdefault(each["type"], Totals())
            totals._add(each["count"], each["total"], each["latency"]["max"])


@dataclass
class MergedReport:
    """One process may add many reports, each of a new monitor, if they do not overlap in time."""

    devices: dict[tuple[str, str], MergedDevice] = field(default_factory=dict)
    """By host and device."""
    events: int = 0
    dropped_events: int = 0

    def add(self, report: WorkerReport) -> None:
        host = report["host"]
        self.events += report["events"]
        self.dropped_events += report["dropped_events"]
        for each in report["devices"]:
            device = self.devices.setdefault((host, each["device"]), MergedDevice(each["name"]))
            device._add(report["process"], each)
        for each in report["operators"]:
            operators = self.devices[host, each["device"]].operators
            totals = operators.setdefault((each["type"], each["name"]), Totals())
            totals._add(each["count"], each["total"], each["max"])
        for key in ["runs_by_name", "runs_by_stream"]:
            for each in report[key]:
                runs = getattr(self.devices[host, each["device"]], key)
                runs.setdefault(each["name"], RunTotals())._add(each)
        for each in report["findings"]:
            if (host, each["device"]) not in self.devices:
                continue
            findings = self.devices[host, each["device"]].findings
            if each["saving"] >= findings.get(each["kind"], each)["saving"]:
                findings[each["kind"]] = each

    def summary(self) -> str:
        lines = []
        for (host, name), device in sorted(self.devices.items()):
            lines.append(
                f"{host} {name} ({device.name}): {len(device.processes)} process(es), "
                f"{device.operations} operations, {device.failed} failed, busy for "
                f"{device.utilization:.0%} of {device.observed:.3g} s, "
                f"{device.gigaflops:.3g} GFLOP/s"
            )
            troubled = sorted(
                device.runs_by_name.items(),
                key=lambda item: (-item[1].missed_deadline - item[1].failed, -item[1].succeeded),
            )
            lines += [
                f"  {run!r}: {runs.succeeded} succeeded, {runs.missed_deadline} late, "
                f"{runs.failed} failed, {runs.cancelled} cancelled, "
                f"p99 at most {runs.worst_p99 * 1e3:.3f} ms"
                for run, runs in troubled[:5]
            ]
            costliest = sorted(device.operators.items(), key=lambda item: -item[1].total)[:5]
            lines += [
                f"  {totals.total * 1e3:9.3f} ms in {totals.count} x {kind} {operator!r}"
                for (kind, operator), totals in costliest
            ]
        if self.dropped_events:
            lines.append(f"{self.dropped_events} events were dropped")
        return "\n".join(lines)


def merge_reports(reports: Iterable[WorkerReport]) -> MergedReport:
    merged = MergedReport()
    for report in reports:
        merged.add(report)
    return merged
