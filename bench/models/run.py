"""Times public models from Python, in Headrace and its peers, and prints the tables.

The exit status is 1 if a target is missed.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import behind_loads
import chart
import compact
import footprint
import headrace
import language
import latency
import libraries
import scaling
import under_load
from compact_models import MINILM_INT8
from rounds import Report, Settings

PARTS = ["latency", "compact", "footprint", "growth", "scaling", "load", "urgent"]
PARTS += ["libraries", "language", "training"]


def main() -> int:
    cpu = headrace.Context("cpu").properties
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fma_peak", type=Path, help="the program of that name")
    parser.add_argument("--part", choices=PARTS, action="append", help="all of them by default")
    parser.add_argument("--only", default="", help="take the models whose names hold this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each round")
    parser.add_argument("--threads", type=int, default=cpu.compute_units)
    parser.add_argument("--chart", type=Path, help="an SVG file, drawn if all its rows are run")
    arguments = parser.parse_args()

    chosen = arguments.part or PARTS
    takes_common = set(chosen) - {"compact", "libraries", "language"}
    models = [each.model for each in latency.list_cases()] if takes_common else []
    models += compact.list_models() if "compact" in chosen else []
    models += [MINILM_INT8.model] if "footprint" in chosen else []
    models = [each for each in models if arguments.only in each.name]
    decoders = language.list_models() if "language" in chosen else []
    names = [each.name for each in decoders] + (
        libraries.list_names() if "libraries" in chosen else []
    )
    if not models and not any(arguments.only in name for name in names):
        parser.error(f"no model's name holds '{arguments.only}'")
    for model in models:
        model.path()

    # Headrace never runs more threads than its CPU quota allows, so neither may a peer.
    threads = min(arguments.threads, cpu.compute_units)
    settings = Settings(arguments.rounds, arguments.seconds, threads, arguments.only)
    peak = float(subprocess.check_output([arguments.fma_peak, str(threads)]))
    machine = f"{cpu.name} ({cpu.instruction_set}), {threads} threads"
    peers = f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}"
    print(f"{machine}, FMA peak {peak:.0f} GFLOP/s; {peers}")
    report = Report()
    parts: dict[str, Callable[[], None]] = {
        "latency": lambda: latency.measure(settings, peak, report),
        "compact": lambda: compact.measure(settings, report),
        "footprint": lambda: footprint.measure(settings, report),
        "growth": lambda: footprint.measure_growth(settings, report),
        "scaling": lambda: scaling.measure(settings, report),
        "load": lambda: under_load.measure(settings, report),
        "urgent": lambda: behind_loads.measure(settings, report),
        "libraries": lambda: libraries.measure(settings, report),
        "language": lambda: language.measure(settings, report),
        # Last, and imported only then, so that PyTorch's threads are no part of the others.
        "training": lambda: import_module("training").measure(settings, report),
    }
    for part in chosen:
        parts[part]()
    if arguments.chart and chart.draw(report, machine, arguments.chart):
        print(f"\nDrew {arguments.chart}")
    print("\nMissed:" if report.missed else "\nEvery target is met.", *report.missed, sep="\n  ")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
