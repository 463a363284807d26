"""Opens a model and runs it, in a process that has done nothing else, and prints the cost as JSON.

Arguments: the runtime, the model, an .npz file of inputs, and the number of threads.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from runtimes import load, open_model


def mebibytes(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(key))


def main(runtime: str, model: str, inputs: str, threads: str) -> None:
    load(runtime)
    feeds = dict(np.load(inputs))
    resident, private = mebibytes("VmRSS:"), mebibytes("RssAnon:")
    marks = [time.perf_counter()]
    run = open_model(runtime, Path(model), int(threads), feeds)
    loaded = mebibytes("RssAnon:") - private  # Without the pages of code that loading touched.
    for _ in range(4):
        run(feeds)
        marks.append(time.perf_counter())
    costs = {
        "first": (marks[1] - marks[0]) * 1e3,
        "later": float(min(np.diff(marks[1:]))) * 1e3,
        "memory": mebibytes("VmHWM:") - resident,
        "loaded": loaded,
    }
    print(json.dumps(costs))


if __name__ == "__main__":
    main(*sys.argv[1:])
