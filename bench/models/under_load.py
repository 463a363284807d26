"""Urgent requests at a steady rate, alone and beside bulk work that never pauses."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median

import numpy as np
from model_cache import MODELS, image_feeds, text_feeds
from rounds import Ratio, Report, Settings, alternate, figure
from runtimes import TITLES, load, open_model

Work = Callable[[], object]
PERIOD = 0.02
MOST_SLOWDOWN, LEAST_KEPT, MOST_CORES = 1.5, 0.65, 0.6


def open_work(runtime: str, threads: int) -> tuple[Work, Work]:
    """One urgent request, and one piece of bulk work."""
    paths = {model.name: model.path for model in MODELS}
    jobs = [
        (paths["minilm-xenova"](), text_feeds(1, 16), -1),
        (paths["resnet50-dynamo"](), image_feeds(1), 0),
    ]
    if runtime != "headrace":
        urgent, bulk = (
            partial(open_model(runtime, path, threads, feeds), feeds) for path, feeds, _ in jobs
        )
        return urgent, bulk
    headrace = load(runtime)
    context = headrace.Context("cpu", threads=threads)
    urgent, bulk = (
        partial(
            headrace.load_onnx(path).compile(context).run,
            context.create_stream(priority=priority, non_blocking=True),
            feeds,
        )
        for path, feeds, priority in jobs
    )
    return urgent, bulk


def p99_of_requests(work: Work, seconds: float) -> float:
    """In milliseconds, from the call to its return."""
    samples = []
    start = time.perf_counter()
    for number in range(round(seconds / PERIOD)):
        time.sleep(max(0, start + number * PERIOD - time.perf_counter()))
        called = time.perf_counter()
        work()
        samples.append(time.perf_counter() - called)
    return float(np.percentile(samples, 99)) * 1e3


@contextmanager
def in_background(work: Work) -> Iterator[list[float]]:
    """Repeats the work on another thread. The list gets the time of each piece."""
    times: list[float] = []
    stop = threading.Event()

    def repeat() -> None:
        while not stop.is_set():
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield times
    finally:
        stop.set()
        thread.join()


def one_round(urgent: Work, bulk: Work, seconds: float) -> dict[str, float]:
    start, spent = time.perf_counter(), time.process_time()
    alone = p99_of_requests(urgent, seconds)
    cores = (time.process_time() - spent) / (time.perf_counter() - start)
    time.sleep(0.2)
    with in_background(bulk) as undisturbed:
        time.sleep(seconds / 3)
    with in_background(bulk) as disturbed:
        loaded = p99_of_requests(urgent, seconds)
    kept = float(np.mean(undisturbed) / np.mean(disturbed))
    return {"alone": alone, "loaded": loaded, "kept": kept, "cores": cores}


def measure(settings: Settings, report: Report) -> None:
    report.table(
        "Runtime", "p99 alone, ms", "Under load, ms", "Slowdown", "Bulk work kept", "Cores, alone"
    )
    pairs = [open_work(runtime, settings.threads) for runtime in TITLES]
    for urgent, bulk in pairs:
        urgent(), bulk()
    # A p99 needs a few hundred requests.
    contestants = [partial(one_round, *pair, max(4, settings.seconds)) for pair in pairs]
    for runtime, rounds in zip(TITLES, alternate(contestants, settings.rounds), strict=True):
        columns = {key: [each[key] for each in rounds] for key in rounds[0]}
        alone, loaded, kept, cores = map(median, columns.values())
        slowdown = Ratio.of(columns["loaded"], columns["alone"])
        cells = [figure(alone), figure(loaded), slowdown, f"{kept:.0%}", f"{cores:.2f}"]
        report.row(TITLES[runtime], *cells)
        if runtime == "headrace":
            report.at_most("the urgent p99 under load", slowdown.middle, MOST_SLOWDOWN)
            report.at_least("the bulk work that is kept", kept, LEAST_KEPT)
            report.at_most("the cores of the urgent requests", cores, MOST_CORES)
