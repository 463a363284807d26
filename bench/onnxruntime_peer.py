"""Times one model in ONNX Runtime the way `headrace bench` does, and prints the same JSON."""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import onnxruntime


def memory_figure(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--input", action="append", required=True, metavar="NAME=FILE")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    arguments = parser.parse_args()

    resident = memory_figure("VmRSS:")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(arguments.model, options, ["CPUExecutionProvider"])
    feeds = {name: np.load(path) for name, path in (each.split("=", 1) for each in arguments.input)}

    def measure(seconds: float) -> list[float]:
        samples: list[float] = []
        end = time.perf_counter() + seconds
        while not samples or time.perf_counter() < end:
            start = time.perf_counter()
            session.run(None, feeds)
            samples.append(time.perf_counter() - start)
        return samples

    measure(0)
    measure(min(arguments.seconds / 5, 0.5))
    median = statistics.median(measure(arguments.seconds))
    growth = memory_figure("VmHWM:") - resident
    print(json.dumps({"latency_ms": {"p50": median * 1e3}, "peak_memory_growth_bytes": growth}))


if __name__ == "__main__":
    main()
