"""The time of one call from Python, beside ONNX Runtime and OpenVINO."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from architectures import ARCHITECTURES, noise
from check_models import TOLERANCE, relative_error
from model_cache import MODELS, Feeds, Model, image_feeds, text_feeds
from rounds import Ratio, Report, Settings, alternate, figure, milliseconds
from runtimes import Runner, load, open_model, open_session
from small_models import write_elementwise_chain, write_perceptron

LEAST_OTHER, LEAST_MEAN = 0.9, 1.1
IMAGE_TARGETS = {"resnet18": 1.4, "resnet50": 1.2, "mobilenetv2": 1.2}


@dataclass(frozen=True)
class Case:
    model: Model
    inputs: Callable[[], list[Feeds]]
    target: float | None = None
    """Without one it counts towards the mean of the other models."""
    tolerance: float = TOLERANCE
    plans_kept: bool = True
    """If not, Headrace plans for each call as if it had never met its shapes."""


def only(make: Callable[..., Feeds], *sizes: int) -> Callable[[], list[Feeds]]:
    return lambda: [make(*sizes)]


def first(cases: Callable[[], list[Feeds]]) -> list[Feeds]:
    return cases()[:1]


def every_length() -> list[Feeds]:
    return [text_feeds(1, length) for length in np.random.default_rng(0).permutation(121) + 8]


def list_cases() -> list[Case]:
    cases = []
    for model in MODELS:
        if model.takes_text:
            for batch, length, target in [(1, 16, 1.25), (1, 128, 1.15), (8, 128, 1.15)]:
                cases.append(Case(model, only(text_feeds, batch, length), target))
            cases.append(Case(model, every_length, 1.15))
            if model.name.endswith("xenova"):
                cases.append(Case(model, every_length, 1.15, plans_kept=False))
        else:
            cases.append(Case(model, only(image_feeds, 1), IMAGE_TARGETS[model.name.split("-")[0]]))
            if model.name.endswith("dynamo"):
                cases.append(Case(model, only(image_feeds, 8)))
    perceptron = Model("linear-tanh-8", partial(write_perceptron, 8, 64))
    cases.append(Case(perceptron, lambda: [{"x": noise(1, 64)}], 1.5))
    chain = Model("elementwise-12", write_elementwise_chain)
    cases.append(Case(chain, lambda: [{"x": noise(4096, 4096)}], 3))
    for each in ARCHITECTURES:
        cases.append(Case(each.model, partial(first, each.cases), tolerance=each.tolerance))
    return cases


def describe(inputs: list[Feeds]) -> str:
    shapes = sorted(next(iter(feeds.values())).shape for feeds in inputs)
    return " to ".join(dict.fromkeys("x".join(map(str, shapes[end])) for end in [0, -1]))


def open_rival(
    model: Model, inputs: list[Feeds], threads: int, held_to_f32: bool = True
) -> Runner | None:
    try:
        fixed_to = inputs[0] if len(inputs) == 1 else None
        run = open_model("openvino", model.path(), threads, fixed_to, held_to_f32)
        run(inputs[0])
    except RuntimeError as error:
        print(f"OpenVINO cannot run {model.name}: {error}", file=sys.stderr)
        return None
    return run


def forgetful(path: Path, session: Any) -> Runner:
    model = load("headrace").load_onnx(path).compile(session.executable.context, plan_cache_size=1)
    return lambda feeds: list(model.run(feeds).values())


def compare(case: Case, settings: Settings, peak: float, report: Report) -> float:
    path, inputs = case.model.path(), case.inputs()
    shapes = describe(inputs) + ("" if case.plans_kept else ", planning each")
    name = f"{case.model.name} {shapes}"
    session = open_session("headrace", path, settings.threads)
    ours = partial(session.run, None) if case.plans_kept else forgetful(path, session)
    peer = open_model("onnxruntime", path, settings.threads)
    error = max(map(relative_error, ours(inputs[0]), peer(inputs[0])))
    report.at_most(f"{name}, error", error, case.tolerance)

    rival = open_rival(case.model, inputs, settings.threads)
    runners = [ours, peer, *([rival] if rival else [])]
    own, *others = alternate(
        [partial(milliseconds, run, inputs, settings.seconds) for run in runners], settings.rounds
    )
    ratios = [Ratio.of(times, own) for times in others]
    report.keep(name, ratios)
    report.at_least(name, ratios[0].middle, LEAST_OTHER if case.target is None else case.target)
    if rival:
        report.at_least(f"{name}, beside OpenVINO", ratios[1].middle, 1)

    plans = [
        session.executable.prepare({key: array.shape for key, array in feeds.items()})
        for feeds in inputs
    ]
    flops = sum(launch.flops for plan in plans for launch in plan.launches) / len(plans)
    share = f"{flops / median(own) / 1e6 / peak:.0%}" if flops and plans[0].complete else ""
    cells = [*ratios, "fails"][:2]
    report.row(case.model.name, shapes, figure(median(own)), *cells, share)
    return ratios[0].middle


def measure(settings: Settings, peak: float, report: Report) -> None:
    report.table("Model", "Input", "Headrace, ms", "ONNX Runtime", "OpenVINO", "Share of peak")
    others = []
    for case in (each for each in list_cases() if settings.only in each.model.name):
        ratio = compare(case, settings, peak, report)
        if case.target is None:
            others.append(ratio)
    if others:
        print(f"\nThe geometric mean of {len(others)} other cases: {geometric_mean(others):.2f}")
        report.at_least("the mean of the other cases", geometric_mean(others), LEAST_MEAN)
