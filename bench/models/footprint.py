"""The time from opening a file to the first result, and the memory, each in a fresh process."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from architectures import ARCHITECTURES, noise
from compact_models import MINILM_INT8
from latency import describe
from model_cache import MODELS, Feeds, Model, image_feeds, text_feeds
from rounds import Ratio, Report, Settings, alternate, figure
from runtimes import TITLES
from small_models import write_perceptron

Costs = dict[str, list[float]]
LEAST_START_RATIO, MOST_MEMORY = 1.5, 0.8
LEAST_MODEL_BYTES = 10_000_000
# Ten times the work, and the spread between two processes on a shared machine.
MOST_GROWTH = 11


def fresh_costs(jobs: Sequence[tuple[str, Model, Feeds]], settings: Settings) -> list[Costs]:
    """What fresh_process.py reports in each round, for each runtime with its model and inputs."""
    script = Path(__file__).with_name("fresh_process.py")
    with tempfile.TemporaryDirectory() as folder:
        commands = []
        for index, (runtime, model, feeds) in enumerate(jobs):
            inputs = f"{folder}/{index}.npz"
            np.savez(inputs, allow_pickle=False, **feeds)
            arguments = [sys.executable, script, runtime, model.path(), inputs, settings.threads]
            commands.append(partial(subprocess.check_output, list(map(str, arguments))))
        outputs = alternate(commands, settings.rounds)
    reports = [list(map(json.loads, each)) for each in outputs]
    return [{key: [one[key] for one in each] for key in each[0]} for each in reports]


def stored_bytes(model: Model) -> int:
    return sum(file.stat().st_size for file in model.path().parent.iterdir())


def measure(settings: Settings, report: Report) -> None:
    report.table("Model", "Input", "First result, ms", "ONNX Runtime", "Memory, MiB", "Share")
    cases = [(each, text_feeds(1, 128) if each.takes_text else image_feeds(1)) for each in MODELS]
    cases += [(each.model, each.cases()[0]) for each in ARCHITECTURES]
    cases.append((MINILM_INT8.model, text_feeds(1, 128)))
    for model, feeds in cases:
        if settings.only not in model.name or stored_bytes(model) < LEAST_MODEL_BYTES:
            continue
        ours, peer = fresh_costs([(name, model, feeds) for name in list(TITLES)[:2]], settings)
        start = Ratio.of(peer["first"], ours["first"])
        memory = [median(each["memory"]) for each in [ours, peer]]
        if model in MODELS and model.name.startswith(("minilm", "resnet50")):
            report.at_least(f"{model.name}, first result", start.middle, LEAST_START_RATIO)
        share = memory[0] / memory[1]
        report.at_most(f"{model.name}, memory", share, MOST_MEMORY)
        sizes = " / ".join(f"{each:.0f}" for each in memory)
        first = figure(median(ours["first"]))
        report.row(model.name, describe([feeds]), first, start, sizes, f"{share:.2f}")


def measure_growth(settings: Settings, report: Report) -> None:
    named = {model.name: model for model in MODELS}
    minilm, resnet = named["minilm-xenova"], named["resnet50-dynamo"]
    deep = [Model(f"narrow-layers-{n}", partial(write_perceptron, n, 16)) for n in [500, 5000]]
    pairs = {
        "MiniLM, 4x128 to 40x128": [(minilm, text_feeds(batch, 128)) for batch in [4, 40]],
        "ResNet-50, a batch of 2 to 20": [(resnet, image_feeds(batch)) for batch in [2, 20]],
        "Linear and Tanh, 1,000 nodes to 10,000": [(each, {"x": noise(1, 16)}) for each in deep],
    }
    report.table("Ten times the work", "First result", "A later run", "Memory")
    for title, pair in pairs.items():
        small, large = fresh_costs([("headrace", *each) for each in pair], settings)
        growth = {key: Ratio.of(large[key], small[key]) for key in ["first", "later", "memory"]}
        for key, ratio in growth.items():
            report.at_most(f"{title}, {key}", ratio.middle, MOST_GROWTH)
        report.row(title, *growth.values())

    sessions = [("headrace", minilm, text_feeds(1, length)) for length in [128, 256, 512]]
    sizes = [f"{median(each['memory']):.1f}" for each in fresh_costs(sessions, settings)]
    print(f"\nMiniLM's memory at 128, 256 and 512 tokens: {', '.join(sizes)} MiB")
