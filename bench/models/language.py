"""Language models: prompts and decoding beside onnxruntime-genai and llama.cpp, sequences that
share steps, the share of the memory bandwidth, and urgent requests behind them."""

from __future__ import annotations

import itertools
import json
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from statistics import median
from typing import Any, NamedTuple

import headrace
import numpy as np
import onnx
from behind_loads import Load, loaded_p99
from language_models import (
    BILLION_GGUF,
    BILLION_INT4,
    SMOLLM2_F32,
    SMOLLM2_GGUF,
    SMOLLM2_INT4,
    LanguageModel,
    prepare,
)
from model_cache import MODELS, text_feeds
from numpy.typing import NDArray
from rounds import Ratio, Report, Settings, alternate, figure
from runtimes import load
from threadpoolctl import threadpool_limits
from under_load import MOST_SLOWDOWN, p99_of_requests

SHORT, LONG, STEPS, TOGETHER = 128, 1024, 64, 8
LEAST_PROMPT_RATIO, LEAST_DECODING_RATIO = 2, 1.5
LEAST_TOGETHER_RATIO, LEAST_BANDWIDTH_SHARE = 3.5, 0.85
BILLION_ROUNDS = 2


class Rates(NamedTuple):
    """Tokens a second: of the prompt until its logits are there, and of the steps after it."""

    prompt: float
    decoding: float


Reply = Callable[[list[int]], Rates]


def list_models() -> list[LanguageModel]:
    return [SMOLLM2_INT4, SMOLLM2_F32, BILLION_INT4]


def seeded_prompt(length: int, seed: int = 0) -> list[int]:
    return [int(each) for each in np.random.default_rng(seed).integers(1000, 30000, length)]


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def decoding_rate(sequences: list[headrace.TokenSequence]) -> float:
    """Of all together. A reply's first token comes from the prompt's logits, and is not counted."""
    start = time.perf_counter()
    replies = [each.generate(max_tokens=STEPS + 1, stop_tokens=[]) for each in sequences]
    count = sum(len(list(itertools.islice(reply, STEPS + 1))) - 1 for reply in replies)
    seconds = time.perf_counter() - start
    for each in sequences:
        each.tokens().result()  # Whatever is left must not run into the next contestant's time.
    return count / seconds


def prompted(
    model: headrace.LanguageModel, prompt: list[int], stream: headrace.Stream | None = None
) -> headrace.TokenSequence:
    sequence = model.create_sequence(stream)
    sequence.append(prompt)
    sequence.logits().result()
    return sequence


def headrace_reply(model: headrace.LanguageModel, prompt: list[int]) -> Rates:
    start = time.perf_counter()
    sequence = prompted(model, prompt)
    return Rates(len(prompt) / (time.perf_counter() - start), decoding_rate([sequence]))


def open_genai(case: LanguageModel, threads: int) -> Reply:
    genai = load("onnxruntime_genai")
    config = genai.Config(str(case.folder()))
    decoder = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": decoder}}))
    model = genai.Model(config)

    def reply(prompt: list[int]) -> Rates:
        options, length = genai.GeneratorParams(model), len(prompt) + STEPS + 1
        options.set_search_options(min_length=length, max_length=length)
        generator = genai.Generator(model, options)
        reading = seconds_of(lambda: generator.append_tokens(prompt))
        generator.generate_next_token()
        writing = seconds_of(lambda: [generator.generate_next_token() for _ in range(STEPS)])
        return Rates(len(prompt) / reading, STEPS / writing)

    return reply


def open_llama_cpp(case: LanguageModel, threads: int, flash_attention: bool) -> Reply:
    llama_cpp = load("llama_cpp")
    model = llama_cpp.Llama(
        str(case.file()),
        n_ctx=LONG + STEPS,
        n_batch=LONG,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=flash_attention,
        verbose=False,
    )

    def decode() -> None:
        for _ in range(STEPS):
            logits = llama_cpp.llama_get_logits_ith(model.ctx, -1)
            model.eval([int(np.ctypeslib.as_array(logits, [model.n_vocab()]).argmax())])

    def reply(prompt: list[int]) -> Rates:
        model.reset()
        reading = seconds_of(lambda: model.eval(prompt))
        return Rates(len(prompt) / reading, STEPS / seconds_of(decode))

    return reply


def compare(
    case: LanguageModel, gguf: LanguageModel, has_targets: bool, settings: Settings, report: Report
) -> None:
    prepare([case, gguf])
    context = headrace.Context("cpu", threads=settings.threads)
    replies: list[Reply] = [
        partial(headrace_reply, headrace.load_language_model(case.folder(), context)),
        open_genai(case, settings.threads),
        # Which is the faster depends on the work, so each row takes its own.
        *(open_llama_cpp(gguf, settings.threads, flash) for flash in [False, True]),
    ]
    for reply in replies:
        reply(seeded_prompt(16))
    for length in [SHORT, LONG]:
        prompt = seeded_prompt(length)
        results = alternate([partial(reply, prompt) for reply in replies], settings.rounds)
        rows = {"Prompt of": LEAST_PROMPT_RATIO, "Decoding after": LEAST_DECODING_RATIO}
        for column, (work, target) in enumerate(rows.items()):
            ours, genai, *others = ([rates[column] for rates in each] for each in results)
            llama_cpp = max(others, key=median)
            ratio = Ratio.of(ours, max(genai, llama_cpp, key=median))
            title = f"{work} {length:,} tokens"
            report.row(
                case.name,
                title,
                *(figure(median(each)) for each in [ours, genai, llama_cpp]),
                ratio,
            )
            name = f"{case.name}, {title.lower()}"
            report.keep(name, [Ratio.of(ours, genai), Ratio.of(ours, llama_cpp)], "llama.cpp")
            if has_targets:
                report.at_least(name, ratio.middle, target)


def measure_together(case: LanguageModel, settings: Settings, report: Report) -> None:
    context = headrace.Context("cpu", threads=settings.threads)
    model = headrace.load_language_model(case.folder(), context)
    streams = [context.create_stream(non_blocking=True) for _ in range(TOGETHER)]

    def rate(count: int) -> float:
        prompts = [seeded_prompt(SHORT, seed) for seed in range(count)]
        return decoding_rate(list(map(partial(prompted, model), prompts, streams)))

    rate(TOGETHER)
    one, many = alternate([partial(rate, 1), partial(rate, TOGETHER)], settings.rounds)
    ratio = Ratio.of(many, one)
    report.table("Model", "One sequence, tokens/s", f"{TOGETHER} at once", "Ratio")
    report.row(case.name, figure(median(one)), figure(median(many)), ratio)
    report.at_least(f"{case.name}, {TOGETHER} sequences", ratio.middle, LEAST_TOGETHER_RATIO)


def bytes_of_step(case: LanguageModel, length: int) -> int:
    """What one token must read of an f32 file: the weights of its products, and the KV cache."""
    graph = onnx.load(case.file(), load_external_data=False).graph
    # Tied embeddings reach their MatMul through a Transpose.
    products = [node for node in graph.node if node.op_type in ("MatMul", "Transpose")]
    operands = {name for node in products for name in node.input}
    weights = sum(math.prod(each.dims) for each in graph.initializer if each.name in operands)
    decoder = json.loads((case.folder() / "genai_config.json").read_text())["model"]["decoder"]
    sizes = [int(decoder[key]) for key in ["num_hidden_layers", "num_key_value_heads", "head_size"]]
    return int(4 * (weights + 2 * math.prod(sizes) * length))


def read_bandwidth(buffer: NDArray[np.float32], threads: int) -> float:
    """Bytes a second, by the best way to read: in one run, or several rows at a time as BLAS does.

    The monitor's peak is no use here, since it times a copy.
    """

    def multiply(width: int, part: NDArray[np.float32]) -> Any:
        return part[: len(part) // width * width].reshape(-1, width) @ np.ones(width, np.float32)

    parts = np.array_split(buffer, threads)
    methods: list[Callable[[Any], Any]] = [np.max, lambda part: np.dot(part, part)]
    methods += [partial(multiply, width) for width in [512, 4096, 32768]]
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:

        def read(method: Callable[[Any], Any]) -> float:
            return median(seconds_of(lambda: list(pool.map(method, parts))) for _ in range(5))

        return buffer.nbytes / min(map(read, methods))


def measure_bandwidth(case: LanguageModel, settings: Settings, report: Report) -> None:
    context = headrace.Context("cpu", threads=settings.threads)
    model = headrace.load_language_model(case.folder(), context)
    size, prompt = bytes_of_step(case, SHORT + STEPS // 2), seeded_prompt(SHORT)
    buffer = np.ones(size // 4, np.float32)

    def decode() -> float:
        return headrace_reply(model, prompt).decoding * size

    def read() -> float:
        return read_bandwidth(buffer, settings.threads)

    decode()
    ours, peak = alternate([decode, read], settings.rounds)
    share = Ratio.of(ours, peak)
    report.table("Model", "Decoding, tokens/s", "GB/s", "Read bandwidth, GB/s", "Share")
    rates = [median(ours) / size, median(ours) / 1e9, median(peak) / 1e9]
    report.row(case.name, *map(figure, rates), share)
    report.at_least(f"{case.name}, share of the bandwidth", share.middle, LEAST_BANDWIDTH_SHARE)


def measure_urgent(case: LanguageModel, settings: Settings, report: Report) -> None:
    context = headrace.Context("cpu", threads=settings.threads)
    minilm = next(each for each in MODELS if each.name == "minilm-xenova").path()
    encoder = headrace.load_onnx(minilm).compile(context)
    urgent = partial(encoder.run, context.create_stream(priority=-1), text_feeds(1, 16))
    model = headrace.load_language_model(case.folder(), context)
    bulk = context.create_stream(non_blocking=True)
    chat = prompted(model, seeded_prompt(SHORT), bulk)
    loads = [
        Load(f"A prompt of {LONG:,} tokens", partial(prompted, model, seeded_prompt(LONG), bulk)),
        Load("Decoding", lambda: decoding_rate([chat.copy(bulk)])),
    ]
    for each in loads:
        urgent(), each.work()
    seconds = max(4, settings.seconds)  # A p99 needs a few hundred requests.
    alone, *behind = alternate(
        [
            partial(p99_of_requests, urgent, seconds),
            *(partial(loaded_p99, each, urgent, seconds) for each in loads),
        ],
        settings.rounds,
    )
    report.table("Model", "Load", "Urgent p99 alone, ms", "Behind it", "Slowdown")
    for each, times in zip(loads, behind, strict=True):
        slowdown = Ratio.of(times, alone)
        report.row(case.name, each.title, figure(median(alone)), figure(median(times)), slowdown)
        what = f"{case.name}, the urgent p99 behind {each.title.lower()}"
        report.at_most(what, slowdown.middle, MOST_SLOWDOWN)


def measure(settings: Settings, report: Report) -> None:
    chosen = [each for each in list_models() if settings.only in each.name]
    if SMOLLM2_INT4 in chosen or BILLION_INT4 in chosen:
        genai = f"onnxruntime-genai {version('onnxruntime-genai')}"
        llama_cpp = f"llama.cpp (llama-cpp-python {version('llama-cpp-python')})"
        report.table("Model", "Work", "Headrace, tokens/s", genai, llama_cpp, "Over the faster")
    if SMOLLM2_INT4 in chosen:
        compare(SMOLLM2_INT4, SMOLLM2_GGUF, True, settings, report)
    if BILLION_INT4 in chosen:
        fewer = replace(settings, rounds=min(settings.rounds, BILLION_ROUNDS))
        compare(BILLION_INT4, BILLION_GGUF, False, fewer, report)
    if SMOLLM2_INT4 in chosen:
        measure_together(SMOLLM2_INT4, settings, report)
        measure_urgent(SMOLLM2_INT4, settings, report)
    if SMOLLM2_F32 in chosen:
        measure_bandwidth(SMOLLM2_F32, settings, report)
