"""Times one case in both runtimes, compares their results, and finds their peak memory."""

import ctypes
import math
import os
import pickle
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import headrace
import numpy as np
import onnxruntime
from vocabulary import Array, Case, Feeds

T = TypeVar("T")
Runner = Callable[[], Any]
TURN_SECONDS, CASE_SECONDS = 0.008, 120
# By the size of a float. Whole numbers must be equal.
TOLERANCES = {2: 5e-3, 4: 1e-4, 8: 1e-9}


@dataclass(frozen=True)
class Options:
    threads: int
    rounds: int
    cpu_time: bool
    memory: bool


@dataclass(frozen=True)
class Costs:
    milliseconds: list[float]  # One for each round.
    mebibytes: float


@dataclass(frozen=True)
class Outcome:
    ours: Costs
    peer: Costs | None  # None if ONNX Runtime cannot run the case.
    disagreement: str


class ChildError(Exception):
    pass


def in_child(function: Callable[[], T]) -> T:
    """Calls it in a fork, which gets the imports and the feeds for free."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            signal.alarm(CASE_SECONDS)
            try:
                message: object = function()
            except Exception as failure:
                message = ChildError(" ".join(str(failure).split())[:200])
            with open(writer, "wb") as pipe:
                pickle.dump(message, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as answers:
        answer = answers.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if not answer:
        raise ChildError(f"the process ended with {status}")
    result: T = pickle.loads(answer)
    if isinstance(result, ChildError):
        raise result
    return result


def open_runner(runtime: Any, model: bytes, feeds: Feeds, threads: int) -> Runner:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return partial(session.run, None, feeds)


def memory_status() -> dict[str, float]:
    rows = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) / 1024 for row in rows if row[-1] == "kB"}


def peak_memory(open_it: Callable[[], Runner]) -> float:
    """What a session and two runs add, in MiB. The pages of a runtime's code do not count."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = memory_status()["RssAnon"]
    run = open_it()
    run()
    run()
    after = memory_status()
    return after["VmHWM"] - after["RssFile"] - before


def least_milliseconds(run: Runner, clock: Callable[[], float]) -> float:
    least, end = math.inf, clock() + TURN_SECONDS
    while (start := clock()) < end or least == math.inf:
        run()
        least = min(least, clock() - start)
    return least * 1e3


def arrays_in(result: Any) -> Iterator[Array]:
    """Sequences and maps are flattened."""
    if isinstance(result, dict):
        yield np.array(list(result))
        yield np.array(list(result.values()), np.float32)
    elif isinstance(result, list):
        for each in result:
            yield from arrays_in(each)
    else:
        yield np.asarray(result)


def difference(ours: Array, peers: Array, tolerance: float | None) -> str:
    if (ours.dtype, ours.shape) != (peers.dtype, peers.shape):
        return f"{ours.dtype}{list(ours.shape)} for {peers.dtype}{list(peers.shape)}"
    if tolerance == math.inf or np.array_equal(ours, peers):
        return ""
    if tolerance is None and ours.dtype.kind != "f":
        return f"{np.count_nonzero(ours != peers)} unequal elements"
    finite = np.isfinite(peers)
    if not np.array_equal(ours[~finite], peers[~finite], equal_nan=True):
        return "other infinities or NaNs"
    found, wanted = ours[finite].astype(float), peers[finite].astype(float)
    error = math.sqrt(np.square(found - wanted).sum() / max(np.square(wanted).sum(), 1e-300))
    allowed = TOLERANCES[ours.itemsize] if tolerance is None else tolerance
    return "" if error <= allowed else f"a relative error of {error:.1e}"


def disagreement(ours: Any, peers: Any, tolerance: float | None) -> str:
    found, wanted = list(arrays_in(ours)), list(arrays_in(peers))
    if len(found) != len(wanted):
        return f"{len(found)} results for {len(wanted)}"
    differences = (difference(a, b, tolerance) for a, b in zip(found, wanted, strict=True))
    return next(filter(None, differences), "")


def measure_here(case: Case, options: Options) -> Outcome:
    proto, feeds = case.build(np.random.default_rng(1))
    openers = [
        partial(open_runner, runtime, proto.SerializeToString(), feeds, options.threads)
        for runtime in [headrace, onnxruntime]
    ]
    peaks = [math.nan, math.nan]
    # Before this process has any session, so that each child starts with none.
    for index, open_it in enumerate(openers if options.memory else []):
        try:
            peaks[index] = in_child(partial(peak_memory, open_it))
        except ChildError:
            continue

    runners = [openers[0]()]
    ours = runners[0]()
    try:
        peer = openers[1]()
        peers = peer()
    except Exception:  # It has no kernel for the operator or the type.
        verdict = ""
    else:
        runners.append(peer)
        verdict = disagreement(ours, peers, case.tolerance)
        del peers
    del ours

    clock = time.process_time if options.cpu_time else time.perf_counter
    times: list[list[float]] = [[] for _ in runners]
    for first in range(options.rounds):
        for turn in range(first, first + len(runners)):
            index = turn % len(runners)
            times[index].append(least_milliseconds(runners[index], clock))
    costs = [Costs(*each) for each in zip(times, peaks, strict=False)]
    return Outcome(costs[0], costs[1] if len(costs) == 2 else None, verdict)


def measure(case: Case, options: Options) -> Outcome:
    """Raises `ChildError` if Headrace fails or takes too long."""
    return in_child(partial(measure_here, case, options))
