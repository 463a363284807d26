"""Checks models on the first GPU against PyTorch, and times both in alternating rounds."""

import argparse
import ctypes
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from workloads import REHEARSAL, WORKLOADS, Workload

ROUNDS = 9
ROUND_SECONDS = 0.01


class Session:
    """One model in Headrace, with its inputs on the device."""

    def __init__(
        self, runner: ctypes.CDLL, model: Path, inputs: tuple[Any, ...], tf32: bool, log: bool
    ):
        self.runner, self.handle = runner, ctypes.c_void_p()
        if runner.runner_open(ctypes.byref(self.handle), b"cuda:0", bytes(model), tf32, log) < 0:
            raise RuntimeError("Headrace could not load the model")
        for position, tensor in enumerate(inputs):
            self.call(runner.runner_feed, position, ctypes.c_void_p(tensor.data_ptr()))

    def call(self, function: Any, *arguments: Any) -> int:
        result: int = function(self.handle, *arguments)
        if result < 0:
            raise RuntimeError(f"{function.__name__} failed")
        return result

    def submit(self) -> None:
        self.call(self.runner.runner_submit)

    def wait(self) -> None:
        self.call(self.runner.runner_wait)

    def result(self, shape: Any, dtype: Any) -> Any:
        self.submit()
        actual = torch.empty(shape, dtype=dtype)
        self.call(self.runner.runner_read, ctypes.c_void_p(actual.data_ptr()))
        return actual


def relative_error(actual: Any, expected: Any) -> float:
    return float((actual.cpu().double() - expected).norm() / expected.double().norm())


@dataclass(frozen=True)
class Contender:
    name: str
    submit: Callable[[], object]
    wait: Callable[[], None]

    def time(self, runs: int, wait_for_each: bool) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            self.submit()
            if wait_for_each:
                self.wait()
        self.wait()
        return (time.perf_counter() - start) / runs


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def peers(workload: Workload, module: Any, inputs: tuple[Any, ...]) -> list[Contender]:
    allow_tf32(workload.precision == "TF32")
    torch.backends.cudnn.benchmark = True
    given = [tensor.cuda() for tensor in inputs]
    fixed = [tensor.clone() for tensor in given]
    for _ in range(3):
        module(*fixed)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = module(*fixed)

    # The same job as a run: new inputs go in, and the result is the caller's to keep.
    def replay() -> object:
        for slot, tensor in zip(fixed, given, strict=True):
            slot.copy_(tensor)
        graph.replay()
        return output.clone()

    wait = torch.cuda.current_stream().synchronize
    found = [
        Contender("PyTorch eager", lambda: module(*given), wait),
        Contender("PyTorch CUDA graph", replay, wait),
    ]
    if workload.streams_memory:
        found.append(Contender("a copy of the input", lambda: fixed[0].copy_(given[0]), wait))
    return found


def compare(contenders: list[Contender]) -> None:
    """Prints median times, and each one's time over the first's within a round."""
    counts = []
    for contender in contenders:
        contender.time(8, wait_for_each=True)
        contender.time(40, wait_for_each=False)
        counts.append(max(10, round(ROUND_SECONDS / contender.time(3, wait_for_each=True))))
    lines = [f"  {contender.name:22}" for contender in contenders]
    for title, wait_for_each in [("one at a time", True), ("back to back", False)]:
        rounds = [
            [each.time(runs, wait_for_each) for each, runs in zip(contenders, counts, strict=True)]
            for _ in range(ROUNDS)
        ]
        for index in range(len(contenders)):
            seconds = statistics.median(times[index] for times in rounds)
            ratio = statistics.median(times[index] / times[0] for times in rounds)
            lines[index] += f"  {title} {seconds * 1e6:9.1f} us {ratio:5.2f}x"
    print("\n".join(lines))


def profile(contender: Contender) -> None:
    runs = 10
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        contender.time(runs, wait_for_each=True)
    events = [event for event in profiler.key_averages() if event.device_time_total > 0]
    for event in sorted(events, key=lambda event: -event.device_time_total)[:14]:
        each = event.device_time_total / event.count
        print(f"    {event.count / runs:5.1f} x {each:8.1f} us  {event.key[:110]}")


def check(runner: ctypes.CDLL, workload: Workload, arguments: argparse.Namespace) -> bool:
    torch.manual_seed(0)
    module, inputs = workload.make()
    device = "cpu" if arguments.rehearse else "cuda"
    dtype = torch.float16 if workload.precision == "f16" else torch.float32

    def converted(kind: Any, where: str) -> tuple[Any, ...]:
        return tuple(x.to(where, kind if x.is_floating_point() else x.dtype) for x in inputs)

    # What is expected is the file's own weights and inputs, computed in f32.
    inputs = converted(dtype, "cpu")
    allow_tf32(False)
    torch.backends.cudnn.benchmark = False
    module.eval().to(device, dtype).float()
    expected = module(*converted(torch.float32, device)).cpu()
    module.to(dtype)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = Path(scratch) / "model.onnx"
        torch.onnx.export(module, converted(dtype, device), path, dynamo=False, opset_version=17)
        start = time.perf_counter()
        session = Session(runner, path, inputs, workload.precision == "TF32", arguments.log)
    launches = session.call(runner.runner_count_launches)
    loading = time.perf_counter() - start
    # The first run, the capture and the replays each take their own way.
    errors = [relative_error(session.result(expected.shape, dtype), expected) for _ in range(5)]
    allow_tf32(workload.precision == "TF32")
    theirs = relative_error(module(*converted(dtype, device)), expected)
    allowed = 1e-4 if workload.precision == "f32" else max(1e-2, 2 * theirs)
    agrees = all(error <= allowed for error in errors)
    print(
        f"{workload.name}: {launches} launches, ready in {loading:.2f} s, relative error "
        f"{max(errors):.1e} (PyTorch {theirs:.1e}) {'ok' if agrees else 'FAILED'}"
    )
    if not arguments.rehearse:
        contenders = [Contender("Headrace", session.submit, session.wait)]
        contenders += peers(workload, module, inputs)
        compare(contenders)
        for contender in contenders[0:3:2] if arguments.profile else []:
            print(f"  kernels of {contender.name}")
            profile(contender)
    session.call(runner.runner_close)
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runner", help="libmodel_runner.so")
    parser.add_argument("--only", default="", help="the workloads whose names match this")
    parser.add_argument("--profile", action="store_true", help="also list the kernels' times")
    parser.add_argument("--log", action="store_true", help="also log each candidate's time")
    parser.add_argument("--rehearse", action="store_true", help="small models, and no timing")
    arguments = parser.parse_args()
    runner = ctypes.CDLL(arguments.runner)
    print(f"PyTorch {torch.__version__}")
    with torch.no_grad():
        verdicts = [
            check(runner, workload, arguments)
            for workload in (REHEARSAL if arguments.rehearse else WORKLOADS)
            if re.search(arguments.only, workload.name)
        ]
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
