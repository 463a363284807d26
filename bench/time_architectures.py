"""Times models of many architectures from Python, beside ONNX Runtime, in alternating rounds."""

import argparse
import os
import time
from statistics import median
from typing import Any

import headrace
import onnxruntime
from architectures import ARCHITECTURES
from model_cache import Feeds


def milliseconds(session: Any, feeds: Feeds, seconds: float) -> float:
    time.sleep(0.2)  # For the other runtime's threads to stop spinning.
    samples: list[float] = []
    while sum(samples) < seconds:
        start = time.perf_counter()
        session.run(None, feeds)
        samples.append(time.perf_counter() - start)
    return median(samples) * 1e3


def open_session(runtime: Any, path: os.PathLike[str], threads: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    return runtime.InferenceSession(path, options, ["CPUExecutionProvider"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="time the models whose names hold this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.7, help="of each round")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    print(
        "| Model | Input | Headrace, ms | ONNX Runtime, ms | Ratio (range) |\n|---|---|---|---|---|"
    )
    for each in (each for each in ARCHITECTURES if arguments.only in each.model.name):
        path, feeds = each.model.path(), each.cases()[0]
        sessions = [
            open_session(runtime, path, arguments.threads) for runtime in (headrace, onnxruntime)
        ]
        rounds = [
            [milliseconds(one, feeds, arguments.seconds) for one in sessions]
            for _ in range(arguments.rounds + 1)
        ][1:]
        ours, theirs = map(median, zip(*rounds, strict=True))
        ratios = [peer / own for own, peer in rounds]
        shape = "x".join(map(str, next(iter(feeds.values())).shape))
        print(
            f"| {each.model.name} | {shape} | {ours:.1f} | {theirs:.1f} "
            f"| {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
