"""Libraries' own jobs with either runtime behind them, forests, and files that were optimised."""

from collections.abc import Iterator
from functools import partial
from statistics import median

from library_jobs import JOBS
from library_worker import Worker
from model_cache import Feeds, Model, text_feeds
from published_models import OPTIMISED_MINILMS
from rounds import Ratio, Report, Settings, alternate, figure, milliseconds
from runtimes import open_model
from sklearn_models import FORESTS, numbers

LEAST_RATIO, LEAST_OPTIMISED_RATIO = 1.1, 1.2


def list_calls() -> Iterator[tuple[Model, str, list[Feeds], float]]:
    for forest in FORESTS:
        # A processor learns the branches of a row that comes again and again.
        yield forest.model, "1 row", [numbers(1, seed) for seed in range(1000)], LEAST_RATIO
        yield forest.model, "the same row", [numbers(1, 1)], LEAST_RATIO
        yield forest.model, "10,000 rows", [numbers(10_000, 1)], LEAST_RATIO
    for model in OPTIMISED_MINILMS:
        for batch, length in [(1, 16), (1, 128), (8, 128)]:
            yield model, f"{batch}x{length}", [text_feeds(batch, length)], LEAST_OPTIMISED_RATIO


def list_names() -> list[str]:
    return [job.name for job in JOBS] + [model.name for model in OPTIMISED_MINILMS]


def measure(settings: Settings, report: Report) -> None:
    def record(name: str, times: list[list[float]], target: float) -> None:
        ratio = Ratio.of(times[1], times[0])
        report.row(name, figure(median(times[0])), ratio)
        report.at_least(name, ratio.middle, target)

    report.table("Job", "Headrace, ms", "ONNX Runtime")
    for job in (each for each in JOBS if settings.only in each.name):
        with Worker(job, with_headrace=True) as ours, Worker(job, with_headrace=False) as theirs:
            turns = [partial(each.milliseconds, settings.seconds) for each in (ours, theirs)]
            record(job.name, alternate(turns, settings.rounds), LEAST_RATIO)
    for model, size, inputs, target in list_calls():
        if settings.only in model.name:
            runs = [
                open_model(name, model.path(), settings.threads)
                for name in ["headrace", "onnxruntime"]
            ]
            turns = [partial(milliseconds, run, inputs, settings.seconds) for run in runs]
            record(f"{model.name}, {size}", alternate(turns, settings.rounds), target)
