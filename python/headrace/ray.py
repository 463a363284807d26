"""Headrace in Ray's actors. It needs the extra: `pip install "headrace[ray]"`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from headrace import _core
from headrace._core import Context, DeviceKind, Monitor, load_onnx
from headrace.errors import InvalidArgumentError, NotFoundError
from headrace.reports import MergedReport, WorkerReport, worker_report

try:
    import ray
except ImportError as error:
    raise ImportError('headrace.ray needs Ray: pip install "headrace[ray]"') from error

Batch = Mapping[str, NDArray[Any]]


def granted_threads() -> int:
    """The whole CPUs that Ray gave this actor or task, and at least 1. Elsewhere 0, for any."""
    if not ray.is_initialized() or ray.get_runtime_context().worker.mode != ray.WORKER_MODE:
        return 0
    return max(1, int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0)))


def _gpu_for(granted: str) -> str | None:
    """The device that Ray means by one of its "GPU" ids, whoever made it."""
    # Ray hides the other GPUs of NVIDIA's from the process, unless it is told not to.
    visible = [each.strip() for each in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    if granted in visible:
        number = visible.index(granted)
    else:
        number = int(granted) if granted.isdigit() else 0
    if not (objection := _core.objection_to_graphs(f"cuda:{number}")):
        return f"cuda:{number}"
    if others := _core.usable_gpus(DeviceKind.opencl):
        # A driver that hides the others has fewer GPUs than Ray counts.
        return others[number % len(others)]
    warnings.warn(f"Ray granted GPU {granted}, but the CPU is used: {objection}", stacklevel=3)
    return None


def granted_context() -> Context:
    """The GPU that Ray gave this actor or task, or else as much of the CPU as it gave."""
    threads = granted_threads()
    granted = ray.get_runtime_context().get_accelerator_ids().get("GPU") if threads else None
    if granted and (device := _gpu_for(min(map(str, granted)))):
        return Context(device)
    return Context("cpu", threads=threads)


class _Collection:
    def __init__(self) -> None:
        self._merged = MergedReport()

    def add(self, report: WorkerReport) -> None:
        self._merged.add(report)

    def merged(self) -> MergedReport:
        return self._merged


class ReportCollector:
    """Gathers monitor reports from any actors that it is passed to, and outlives them."""

    def __init__(self) -> None:
        self._actor: Any = ray.remote(num_cpus=0)(_Collection).remote()

    def add(self, report: WorkerReport) -> None:
        ray.get(self._actor.add.remote(report))

    def merged(self) -> MergedReport:
        merged: MergedReport = ray.get(self._actor.merged.remote())
        return merged


class Predictor:
    """A class for `map_batches`. Each actor loads the model once, and keeps to its grant.

    `model` is an ONNX file's bytes, or a path that every node can read. `columns` gives the column
    for each input whose name is not its column's. The result has `outputs`, by default all the
    model's, and the columns in `keep`. With `reports`, each batch's monitor report goes there.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        *,
        columns: Mapping[str, str] | None = None,
        outputs: Sequence[str] | None = None,
        keep: Sequence[str] = (),
        reports: ReportCollector | None = None,
    ) -> None:
        if isinstance(outputs, str) or isinstance(keep, str):
            raise TypeError("outputs and keep must be lists of names")
        self.context = granted_context()
        graph = load_onnx(model, threads=granted_threads())
        self._outputs = list(outputs or (each.name for each in graph.outputs))
        if clashes := sorted(set(keep) & set(self._outputs)):
            raise InvalidArgumentError(f"{clashes} would be both kept and written by the model")
        if strangers := sorted(set(columns or ()) - {each.name for each in graph.inputs}):
            names = [each.name for each in graph.inputs]
            raise NotFoundError(f"{strangers} are not inputs of the model, which has {names}")
        self._model = graph.compile(self.context, self._outputs)
        self._columns = {
            each.name: (columns or {}).get(each.name, each.name) for each in self._model.inputs
        }
        self._keep, self._reports = list(keep), reports
        self._monitor = self._new_monitor()

    def _new_monitor(self) -> Monitor | None:
        if self._reports is None:
            return None
        # Measuring the peaks would use cores outside the grant.
        monitor = Monitor(calibrate=False)
        monitor.add_device(self.context)
        return monitor

    def __call__(self, batch: Batch) -> dict[str, NDArray[Any]]:
        if missing := [
            name for name in [*self._columns.values(), *self._keep] if name not in batch
        ]:
            raise NotFoundError(f"the batch lacks the columns {missing}; it has {list(batch)}")
        try:
            results = self._model.run({name: batch[each] for name, each in self._columns.items()})
        finally:
            self._send_report()
        kept = {name: batch[name] for name in self._keep}
        return kept | {name: results[name] for name in self._outputs}

    # After each batch, since Ray does not tell an actor that it is about to end.
    def _send_report(self) -> None:
        if self._monitor is None or self._reports is None:
            return
        finished, self._monitor = self._monitor, self._new_monitor()
        self._reports.add(worker_report(finished.analyze()))
