"""An urgent request behind each kind of work that cannot be cut into tiles by its output alone,
and how soon a cancel ends that work."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

import headrace
import numpy as np
import onnx.parser
from compact_models import MINILM_4BIT, RESNET50_F16, RESNET50_QDQ
from model_cache import MODELS, Feeds, image_feeds, text_feeds
from rounds import Ratio, Report, Settings, alternate, figure
from under_load import MOST_SLOWDOWN, Work, in_background, p99_of_requests

MOST_CANCEL_MILLISECONDS = 2


@dataclass(frozen=True)
class Load:
    title: str
    work: Work
    start: Callable[[], headrace.Future[Any]] | None = None
    """The same work, in a form that can be cancelled."""
    request: Work | None = None
    """What is timed behind it, if not the request in the urgent stream."""


def single_operators() -> Iterator[tuple[str, str, Feeds]]:
    """Each with a title, its graph in ONNX's text form, and its feeds."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Any:
        return random.standard_normal(shape, dtype=np.float32)

    corners = random.uniform(0, 640, (1, 25_200, 2)).astype(np.float32)
    boxes = np.concatenate([corners, corners + 8], axis=2)
    half = np.array([0.5], np.float32)
    yield (
        "NonMaxSuppression, 25,200 boxes",
        "(float[1,N,4] x, float[1,1,N] s, int64[1] k, float[1] t) => (int64[K,3] y)"
        "{ y = NonMaxSuppression(x, s, k, t) }",
        {"x": boxes, "s": normal(1, 1, 25_200), "k": np.array([25_200]), "t": half},
    )
    top = "(float[N] x, int64[1] k) => (float[K] y, int64[K] i) { y, i = TopK(x, k) }"
    yield "TopK, 100 of 10M", top, {"x": normal(10_000_000), "k": np.array([100])}
    yield "Sort, 4M", top, {"x": normal(4_000_000), "k": np.array([4_000_000])}
    unary = "(float[N] x) => (float[M] y) {{ y = {}(x) }}".format
    yield "Unique, 2M", unary("Unique"), {"x": np.round(normal(2_000_000) * 1e5)}
    yield "Softmax, one row of 50M", unary("Softmax"), {"x": normal(50_000_000)}
    yield (
        "MatMul of two feeds, 16x2Mx16",
        "(float[M,K] a, float[K,N] b) => (float[M,N] y) { y = MatMul(a, b) }",
        {"a": normal(16, 2_000_000), "b": normal(2_000_000, 16)},
    )
    yield "Det, 1000x1000", "(float[N,N] x) => (float y) { y = Det(x) }", {"x": normal(1000, 1000)}


def list_loads(context: headrace.Context, small: Feeds) -> Iterator[Load]:
    paths = {model.name: model.path for model in MODELS}
    bulk = context.create_stream(non_blocking=True)
    for title, text, feeds in single_operators():
        graph = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]> g ' + text)
        model = headrace.load_onnx(graph.SerializeToString()).compile(context)
        yield Load(title, partial(model.run, bulk, feeds), partial(model.run_async, bulk, feeds))

    resnet, images = paths["resnet50-dynamo"](), image_feeds(1)

    def load_resnet() -> headrace.Executable:
        return headrace.load_onnx(resnet).compile(context)

    yield Load("Loading ResNet-50", load_resnet)
    model = load_resnet()
    yield Load(
        "ResNet-50 with no stream", partial(model.run, images), partial(model.run_async, images)
    )

    for title, case, feeds in [
        ("ResNet-50 in int8", RESNET50_QDQ, images),
        ("MiniLM in 4 bits, 8x128", MINILM_4BIT, text_feeds(8, 128)),
        ("ResNet-50 in f16", RESNET50_F16, images),
    ]:
        model = headrace.load_onnx(case.model.path()).compile(context)
        yield Load(title, partial(model.run, bulk, feeds), partial(model.run_async, bulk, feeds))

    minilm = paths["minilm-xenova"]()
    planned = headrace.load_onnx(minilm).compile(context, plan_cache_size=1)

    def plan_lengths() -> None:
        for length in range(17, 33):
            planned.prepare(dict.fromkeys(small, (1, length)))

    yield Load("Planning MiniLM", plan_lengths)

    session, large = headrace.InferenceSession(minilm, device=context), text_feeds(32, 128)

    def two_large_requests() -> None:
        for request in [session.run_async(None, large) for _ in range(2)]:
            request.result()

    yield Load(
        "Two large `run_async` calls of its own session",
        two_large_requests,
        partial(session.run_async, None, large),
        lambda: session.run_async(None, small).result(),
    )


def cancel_milliseconds(start: Callable[[], headrace.Future[Any]], duration: float) -> float:
    """The longest wait for a run that is cancelled at each tenth of its length."""
    longest = 0.0
    for tenth in range(1, 10):
        run = start()
        time.sleep(duration * tenth / 10)
        asked = time.perf_counter()
        run.cancel()
        run.wait()
        longest = max(longest, time.perf_counter() - asked)
    return longest * 1e3


def loaded_p99(load: Load, request: Work, seconds: float) -> float:
    with in_background(load.work):
        return p99_of_requests(request, seconds)


def measure(settings: Settings, report: Report) -> None:
    report.table("Load", "Its time, ms", "p99 alone, ms", "Behind it", "Slowdown", "Cancel, ms")
    context = headrace.Context("cpu", threads=settings.threads)
    minilm = next(model for model in MODELS if model.name == "minilm-xenova").path()
    small = text_feeds(1, 16)
    model = headrace.load_onnx(minilm).compile(context)
    urgent = partial(model.run, context.create_stream(priority=-1), small)
    seconds = max(4, settings.seconds)  # A p99 needs a few hundred requests.
    for load in list_loads(context, small):
        request = load.request or urgent
        request(), load.work()
        begun = time.perf_counter()
        load.work()
        duration = time.perf_counter() - begun
        alone, behind = alternate(
            [
                partial(p99_of_requests, request, seconds),
                partial(loaded_p99, load, request, seconds),
            ],
            settings.rounds,
        )
        slowdown = Ratio.of(behind, alone)
        report.at_most(f"the urgent p99 behind {load.title}", slowdown.middle, MOST_SLOWDOWN)
        cancel = ""
        if load.start is not None:
            wait = median(cancel_milliseconds(load.start, duration) for _ in range(settings.rounds))
            report.at_most(f"cancelling {load.title}", wait, MOST_CANCEL_MILLISECONDS)
            cancel = figure(wait)
        cells = [figure(duration * 1e3), figure(median(alone)), figure(median(behind)), slowdown]
        report.row(load.title, *cells, cancel)
