"""Times the public models in Headrace and in ONNX Runtime, in alternating rounds.

Each round is a fresh process, so neither's spinning threads slow the other, and each process's
growth in peak memory is its own. The exit status is 1 if a case misses the speed target.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from model_cache import MODELS, Feeds, Model, image_feeds, text_feeds

TEXT_SHAPES = [(1, 16), (1, 128), (8, 128)]
LEAST_RATIO = 0.9
MEBIBYTE = 1 << 20


@dataclass
class Side:
    """One runtime's rounds on one case."""

    command: list[str]
    reports: list[Any] = field(default_factory=list)

    def run(self, options: list[str]) -> None:
        self.reports.append(json.loads(subprocess.check_output([*self.command, *options])))

    @property
    def times(self) -> list[float]:
        return [report["latency_ms"]["p50"] for report in self.reports]

    @property
    def memory(self) -> float:
        return float(median(each["peak_memory_growth_bytes"] for each in self.reports)) / MEBIBYTE


def compare(
    model: Model, feeds: Feeds, arguments: argparse.Namespace, peak: float
) -> tuple[bool, bool]:
    """Prints one row of the table, and says whether it meets the speed and the memory target."""
    ours = Side([str(arguments.programs / "headrace"), "bench", "--json"])
    peer = Side([sys.executable, str(Path(__file__).with_name("onnxruntime_peer.py"))])
    options = [
        str(model.path()),
        f"--threads={arguments.threads}",
        f"--seconds={arguments.seconds}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, array in feeds.items():
            np.save(f"{folder}/{name}.npy", array)
            options += ["--input", f"{name}={folder}/{name}.npy"]
        for index in range(arguments.rounds):
            for side in [ours, peer] if index % 2 == 0 else [peer, ours]:
                side.run(options)

    ratios = [theirs / mine for mine, theirs in zip(ours.times, peer.times, strict=True)]
    share = ours.reports[0]["flops_per_run"] / median(ours.times) / 1e6 / peak
    shape = "x".join(map(str, next(iter(feeds.values())).shape))
    print(
        f"| {model.name} | {shape} | {median(ours.times):.2f} | {median(peer.times):.2f} "
        f"| {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) | {share:.0%} "
        f"| {ours.memory:.0f} / {peer.memory:.0f} |",
        flush=True,
    )
    return median(ratios) >= LEAST_RATIO, ours.memory <= peer.memory


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of headrace and fma_peak")
    parser.add_argument("--only", default="", help="time the models whose names hold this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="of each round")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()

    models = [model for model in MODELS if arguments.only in model.name]
    if not models:
        parser.error(f"no model's name holds '{arguments.only}'")
    for model in models:
        model.path()

    listing = subprocess.check_output([arguments.programs / "headrace", "devices", "--json"])
    cpu = json.loads(listing)[0]
    # Headrace never runs more threads than its CPU quota allows, so neither may the peer.
    arguments.threads = min(arguments.threads, cpu["compute_units"])
    peak = float(subprocess.check_output([arguments.programs / "fma_peak", str(arguments.threads)]))
    print(
        f"{cpu['name']}, {arguments.threads} threads, FMA peak {peak:.0f} GFLOP/s; "
        f"ONNX Runtime {version('onnxruntime')}\n\n"
        "| Model | Input | Headrace, ms | ONNX Runtime, ms | Ratio (range) | Share of peak "
        "| Memory growth, MiB |\n|---|---|---|---|---|---|---|"
    )
    met = []
    for model in models:
        cases = (
            [text_feeds(*each) for each in TEXT_SHAPES] if model.takes_text else [image_feeds(1)]
        )
        met += [compare(model, feeds, arguments, peak) for feeds in cases]
    fast, lean = (sum(column) for column in zip(*met, strict=True))
    print(f"\n{fast} of {len(met)} reach {LEAST_RATIO}x its speed")
    print(f"{lean} of {len(met)} grow no more in memory")
    return 0 if fast == len(met) else 1


if __name__ == "__main__":
    sys.exit(main())
