"""Graphs with many branches, nodes, inputs or outputs, where the time goes to planning."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from footprint import fresh_costs
from model_cache import MODELS, Feeds, Model, text_feeds
from onnx import TensorProto, helper, numpy_helper, save
from rounds import Ratio, Report, Settings, alternate, figure, milliseconds
from runtimes import load, open_model
from small_models import Chain

RUNTIMES = ["headrace", "onnxruntime"]
WIDTH = 16
ROW = np.ones((1, WIDTH), np.float32)
MOST_GROWTH = 13
MOST_PLANNING_MS = 0.4


def row(name: str) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, WIDTH])


def save_graph(
    path: Path, nodes: list[Any], inputs: list[Any], outputs: list[str], weights: Sequence[Any] = ()
) -> None:
    graph = helper.make_graph(nodes, "scaling", inputs, list(map(row, outputs)), weights)
    opsets = [helper.make_opsetid("", 17)]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def write_branches(count: int, in_a_row: bool, path: Path) -> None:
    """Each `If` has a condition of its own, and reads either the one before it or the input."""
    nodes, weights, results = [], [], ["x"]
    for index in range(count):
        source = results[-1] if in_a_row else "x"
        branches = {}
        for side, operator in [("then_branch", "Tanh"), ("else_branch", "Neg")]:
            name = f"{side}_{index}"
            body = [helper.make_node(operator, [source], [name])]
            branches[side] = helper.make_graph(body, name, [], [row(name)])
        weights.append(numpy_helper.from_array(np.array(index, np.int64), f"index_{index}"))
        results.append(f"if_{index}")
        nodes += [
            helper.make_node("Gather", ["conditions", f"index_{index}"], [f"condition_{index}"]),
            helper.make_node("If", [f"condition_{index}"], [results[-1]], **branches),
        ]
    nodes.append(helper.make_node("Sum", results[-1:] if in_a_row else results[1:], ["y"]))
    conditions = helper.make_tensor_value_info("conditions", TensorProto.BOOL, [count])
    save_graph(path, nodes, [row("x"), conditions], ["y"], weights)


def write_mixed_layers(nodes: int, path: Path) -> None:
    generator = np.random.default_rng(0)
    chain = Chain(["batch", WIDTH])
    for _ in range(nodes // 5):
        residual = chain.last
        chain.then("MatMul", generator.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)))
        chain.then("Add", generator.normal(0, 0.1, WIDTH))
        chain.then("Relu")
        chain.then("Add", residual)
        chain.then("Softmax")
    chain.save(path)


def write_many_inputs(count: int, path: Path) -> None:
    names = [f"x_{index}" for index in range(count)]
    save_graph(path, [helper.make_node("Sum", names, ["y"])], list(map(row, names)), ["y"])


def write_many_outputs(count: int, path: Path) -> None:
    names = ["x", *(f"y_{index}" for index in range(count))]
    nodes = [helper.make_node("Neg", [names[index]], [names[index + 1]]) for index in range(count)]
    save_graph(path, nodes, [row("x")], names[1:])


def branch_feeds(count: int, seed: int = 0) -> Feeds:
    return {"x": ROW, "conditions": np.random.default_rng(seed).random(count) < 0.5}


def ifs_in_a_row(count: int) -> tuple[Model, Feeds]:
    return Model(f"ifs-in-a-row-{count}", partial(write_branches, count, True)), branch_feeds(count)


def mixed_layers(count: int) -> tuple[Model, Feeds]:
    return Model(f"mixed-layers-{count}", partial(write_mixed_layers, count)), {"x": ROW}


def many_inputs(count: int) -> tuple[Model, Feeds]:
    feeds = {f"x_{index}": ROW for index in range(count)}
    return Model(f"many-inputs-{count}", partial(write_many_inputs, count)), feeds


def many_outputs(count: int) -> tuple[Model, Feeds]:
    return Model(f"many-outputs-{count}", partial(write_many_outputs, count)), {"x": ROW}


def measure_branches(settings: Settings, report: Report) -> None:
    def compare(title: str, ours: list[float], peer: list[float]) -> None:
        ratio = Ratio.of(peer, ours)
        report.at_least(title, ratio.middle, 1)
        report.row(title, figure(median(ours)), figure(median(peer)), ratio)

    report.table("Branches", "Headrace", "ONNX Runtime", "Ratio")
    costs = fresh_costs([(name, *ifs_in_a_row(1000)) for name in RUNTIMES], settings)
    compare("1,000 in a row, first result, ms", *(each["first"] for each in costs))
    compare("1,000 in a row, memory, MiB", *(each["memory"] for each in costs))

    # More sets of conditions than a cache of whole plans would hold.
    requests = [branch_feeds(24, seed) for seed in range(1000)]
    path = Model("independent-ifs-24", partial(write_branches, 24, False)).path()
    runners = [open_model(name, path, settings.threads) for name in RUNTIMES]
    timers = [partial(milliseconds, each, requests, settings.seconds) for each in runners]
    compare("24 independent, random conditions, ms", *alternate(timers, settings.rounds))


def measure_growth(settings: Settings, report: Report) -> None:
    cases: list[tuple[str, Callable[[int], tuple[Model, Feeds]], int, str]] = [
        ("1,000 nodes to 10,000, first result", mixed_layers, 1000, "first"),
        ("100 branches in a row to 1,000, first result", ifs_in_a_row, 100, "first"),
        ("1,000 inputs to 10,000, first result", many_inputs, 1000, "first"),
        ("1,000 inputs to 10,000, a later run", many_inputs, 1000, "later"),
        ("1,000 outputs to 10,000, a later run", many_outputs, 1000, "later"),
    ]
    report.table("Ten times the size", "Headrace, ms", "Growth", "ONNX Runtime, ms", "Growth")
    for title, make, count, key in cases:
        jobs = [(name, *make(size)) for name in RUNTIMES for size in [count, 10 * count]]
        times = [each[key] for each in fresh_costs(jobs, settings)]
        cells: list[object] = []
        for small, large in [times[:2], times[2:]]:
            cells += [f"{figure(median(small))} to {figure(median(large))}", Ratio.of(large, small)]
        report.at_most(title, Ratio.of(times[1], times[0]).middle, MOST_GROWTH)
        report.row(title, *cells)


def measure_new_lengths(settings: Settings, report: Report) -> None:
    report.table("Planning a new length", "Headrace, ms")
    headrace = load("headrace")
    context = headrace.Context("cpu")
    models = [each for each in MODELS if each.takes_text]
    shapes = [dict.fromkeys(text_feeds(1, 8), (1, length)) for length in range(8, 129)]
    compiled = [
        headrace.load_onnx(each.path()).compile(context, plan_cache_size=1) for each in models
    ]
    timers = [partial(milliseconds, each.prepare, shapes, settings.seconds) for each in compiled]
    for model, times in zip(models, alternate(timers, settings.rounds), strict=True):
        report.at_most(f"{model.name}, a new length, ms", median(times), MOST_PLANNING_MS)
        report.row(model.name, f"{median(times):.2f} ({min(times):.2f} to {max(times):.2f})")


def measure(settings: Settings, report: Report) -> None:
    measure_branches(settings, report)
    measure_growth(settings, report)
    measure_new_lengths(settings, report)
