"""Quantised and half-precision models, and bf16 arithmetic: their time, accuracy and memory."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import headrace
from architectures import noise
from compact_models import (
    COMPACT,
    HALVED,
    MINILM,
    MOST_DISTANCE_RATIO,
    RESNET50,
    Compact,
    Original,
    distances,
)
from footprint import LEAST_MODEL_BYTES, fresh_costs, stored_bytes
from latency import describe, open_rival
from model_cache import Feeds, Model
from rounds import Ratio, Report, Settings, alternate, figure, milliseconds
from runtimes import Runner, open_model, open_session
from small_models import write_perceptron

MOST_RESIDENT_SHARE = 1.15
LEAST_BF16_RATIO = 1.1
IN_BF16 = [MINILM, RESNET50, *(replace(each.original, model=each.model) for each in HALVED)]


def list_models() -> list[Model]:
    return [each.model for each in COMPACT] + [each.model for each in IN_BF16]


def race(
    ours: Runner, others: Sequence[Runner | None], feeds: Feeds, settings: Settings
) -> tuple[float, list[Ratio | None]]:
    """Headrace's time, and that of each of the others over it."""
    runners = [ours, *(run for run in others if run)]
    own, *times = alternate(
        [partial(milliseconds, run, [feeds], settings.seconds) for run in runners], settings.rounds
    )
    ratios = (Ratio.of(each, own) for each in times)
    return median(own), [next(ratios) if run else None for run in others]


def try_openvino(path: Path, feeds: Feeds) -> None:
    try:
        open_model("openvino", path, 1, feeds, held_to_f32=False)(feeds)
    except RuntimeError:
        sys.exit(1)


def openvino_runs(path: Path, feeds: Feeds) -> bool:
    """Some quantised files crash it, so a process of its own tries first."""
    trial = get_context("spawn").Process(target=try_openvino, args=(path, feeds))
    trial.start()
    trial.join()
    return trial.exitcode == 0


def with_precision(path: Path, precision: headrace.Precision, threads: int) -> Runner:
    model = headrace.load_onnx(path).compile(
        headrace.Context("cpu", threads=threads), precision=precision
    )
    return lambda feeds: list(model.run(feeds).values())


def compare(case: Compact, settings: Settings, report: Report) -> None:
    name, original, halved = case.model.name, case.original, case in HALVED
    path = case.model.path()
    ours, peer = (open_model(each, path, settings.threads) for each in ["headrace", "onnxruntime"])
    exact = open_model("onnxruntime", original.model.path(), settings.threads)
    wide = open_model("headrace", original.model.path(), settings.threads) if halved else None
    targets = {"ONNX Runtime": case.target, "OpenVINO": 1, "its f32 original": 1}
    contestants = [(name, ours, targets)]
    if case.needs_precision:
        # OpenVINO rounds the inputs although the file does not allow it. We do so only if asked.
        rounding = with_precision(path, headrace.Precision.int8, settings.threads)
        contestants = [
            (name, ours, targets | {"OpenVINO": 0}),
            (f"{name}, int8", rounding, targets),
        ]

    has_rival = openvino_runs(path, original.timed()[0])
    for title, run, least in contestants:
        own_distance, peer_distance = distances(original, exact, run, peer)
        distance = own_distance / peer_distance
        report.at_most(f"{title}, distance from f32", distance, MOST_DISTANCE_RATIO)
        for feeds in original.timed():
            shape = describe([feeds])
            rival = open_rival(case.model, [feeds], settings.threads, halved) if has_rival else None
            time, ratios = race(run, [peer, rival, wide], feeds, settings)
            report.keep(f"{title} {shape}", ratios)
            for (other, target), ratio in zip(least.items(), ratios, strict=True):
                if ratio:
                    report.at_least(f"{title} {shape}, beside {other}", ratio.middle, target)
            cells = [ratios[0], ratios[1] or "fails", ratios[2] or ""]
            report.row(title, shape, figure(time), *cells, f"{distance:.2f}")


def compare_bf16(original: Original, settings: Settings, report: Report) -> None:
    name, path = original.model.name, original.model.path()
    ours = with_precision(path, headrace.Precision.bf16, settings.threads)
    exact = open_model("headrace", path, settings.threads)
    any_shape = open_model("openvino", path, settings.threads, held_to_f32=False)
    errors = " / ".join(f"{each:.1e}" for each in distances(original, exact, ours, any_shape))
    for feeds in original.timed():
        shape = describe([feeds])
        rival = open_model("openvino", path, settings.threads, feeds, held_to_f32=False)
        time, ratios = race(ours, [rival, exact], feeds, settings)
        if ratios[0]:
            report.at_least(f"{name} {shape} in bf16", ratios[0].middle, LEAST_BF16_RATIO)
        report.row(name, shape, figure(time), *ratios, errors)


def measure_bf16(originals: list[Original], settings: Settings, report: Report) -> None:
    if "bf16" not in Path("/proc/cpuinfo").read_text():
        print("\nThe rows for Precision.bf16 are skipped: this processor has no bf16 instructions.")
        return
    distance = "Distance from f32 / OpenVINO's"
    report.table("Model", "Input", "Headrace in bf16, ms", "OpenVINO", "Own f32", distance)
    for original in originals:
        compare_bf16(original, settings, report)


def measure_weights(cases: list[Compact], settings: Settings, report: Report) -> None:
    def loaded(model: Model, feeds: Feeds) -> float:
        return median(fresh_costs([("headrace", model, feeds)], settings)[0]["loaded"])

    report.table("Model", "File, MiB", "Weights, share", "Process after loading, share")
    empty = loaded(Model("narrow-layers-1", partial(write_perceptron, 1, 16)), {"x": noise(1, 16)})
    for case in cases:
        name, stored, feeds = case.model.name, stored_bytes(case.model), case.original.timed()[0]
        executable = open_session("headrace", case.model.path(), settings.threads).executable
        plan = executable.prepare({key: array.shape for key, array in feeds.items()})
        weights = plan.constant_bytes / stored
        process = (loaded(case.model, feeds) - empty) * 2**20 / stored
        report.at_most(f"{name}, weights", weights, MOST_RESIDENT_SHARE)
        # Beside a smaller file, the program's nodes and the heap's spare pages count too much.
        if stored >= LEAST_MODEL_BYTES:
            report.at_most(f"{name}, process after loading", process, MOST_RESIDENT_SHARE)
        report.row(name, figure(stored / 2**20), f"{weights:.2f}", f"{process:.2f}")


def measure(settings: Settings, report: Report) -> None:
    cases = [each for each in COMPACT if settings.only in each.model.name]
    if cases:
        peers = ["ONNX Runtime", "OpenVINO", "Own f32"]
        report.table("Model", "Input", "Headrace, ms", *peers, "Distance ratio")
        for case in cases:
            compare(case, settings, report)
        measure_weights(cases, settings, report)
    if originals := [each for each in IN_BF16 if settings.only in each.model.name]:
        measure_bf16(originals, settings, report)
