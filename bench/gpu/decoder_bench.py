"""Checks 4-bit decoders on the first GPU against PyTorch, and times a token of greedy decoding in
alternating rounds, beside PyTorch's CUDA graph of the same weights in f16."""

import argparse
import logging
import re
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import headrace
import numpy as np
import torch
from seeded_llama import Llama, Sizes, TorchDecoder, write_folder

MODELS = [
    Sizes("smollm2-135m", 30, 576, 1536, 9, 3, 49152),
    Sizes("llama-1b", 16, 2048, 8192, 32, 8, 49152),
]
REHEARSAL = Sizes("tiny", 2, 128, 192, 4, 2, 384)
ROUNDS, CAPACITY = 7, 256
MOST_ERROR = 1e-2  # The prompt's products may be in TF32, and the KV cache is in f16.
TARGET = 0.5


@dataclass(frozen=True)
class Contender:
    name: str
    restart: Callable[[], object]
    """Goes back to the end of the prompt."""
    decode: Callable[[int], list[int]]
    """Takes that many steps, and gives the token of each."""

    def time(self, steps: int) -> float:
        self.restart()
        start = time.perf_counter()
        self.decode(steps)
        return (time.perf_counter() - start) / steps


def headrace_contender(chat: headrace.TokenSequence, length: int) -> Contender:
    def restart() -> object:
        chat.rewind(length)
        return chat.logits().result()

    # A reply's first token comes from the prompt's logits, and takes no step.
    def decode(steps: int) -> list[int]:
        return list(chat.generate(steps + 1, stop_tokens=[]))[1:]

    return Contender("Headrace", restart, decode)


def torch_contender(decoder: TorchDecoder, prompt: Any, folds_heads: bool) -> Contender:
    length = len(prompt)
    first = decoder.logits(prompt, torch.arange(length, device=prompt.device))[-1:].argmax(1)
    token, position = first.clone(), torch.full_like(first, length)

    def step() -> None:
        torch.argmax(decoder.logits(token, position, folds_heads), 1, out=token)
        position.add_(1)

    def restart() -> None:
        token.copy_(first)
        position.fill_(length).item()

    for _ in range(3):
        step()
    replay = step
    if prompt.is_cuda:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        replay = graph.replay

    def decode(steps: int) -> list[int]:
        tokens = []
        for _ in range(steps):
            replay()
            tokens.append(token.item())
        return tokens

    return Contender(f"PyTorch, {'folded' if folds_heads else 'grouped'} heads", restart, decode)


def agrees(chat: headrace.TokenSequence, reference: TorchDecoder, device: str, steps: int) -> bool:
    """Compares the logits after the prompt and after a reply, and checks each token between."""
    length, first = len(chat), chat.logits().result()
    reply = list(chat.generate(steps, stop_tokens=[]))
    actual = torch.tensor(np.stack([first, chat.logits().result()]))
    tokens = torch.tensor(chat.tokens().result(), device=device)
    expected = reference.logits(tokens, torch.arange(len(tokens), device=device))[
        length - 1 :
    ].cpu()
    ends = expected[[0, -1]]
    error = float(((actual - ends).norm(dim=1) / ends.norm(dim=1)).max())
    # Where two tokens are about as likely, a rounding may choose either.
    shortfalls = expected[:-1].amax(1) - expected[range(steps), reply]
    passes = error <= MOST_ERROR and bool(shortfalls.max() <= 4 * MOST_ERROR * expected.std())
    print(
        f"  relative error {error:.1e}, {int((shortfalls == 0).sum())} of {steps} tokens are "
        f"those of PyTorch in f32 {'ok' if passes else 'FAILED'}"
    )
    return passes


def compare(contenders: list[Contender], steps: int) -> None:
    """Prints median times, and Headrace's over the fastest other's within a round."""
    for contender in contenders:
        contender.time(steps)
    rounds = [[each.time(steps) for each in contenders] for _ in range(ROUNDS)]
    for contender, times in zip(contenders, zip(*rounds, strict=True), strict=True):
        print(f"  {contender.name:24} {statistics.median(times) * 1e6:8.1f} us a token")
    shares = [ours / min(others) for ours, *others in rounds]
    print(
        f"  Headrace takes {statistics.median(shares):.2f} of the faster's time "
        f"({min(shares):.2f} to {max(shares):.2f}); the target is under {TARGET}"
    )


def profile(contender: Contender, steps: int) -> None:
    """Lists the kernels by their total time, and then a token's first ones in order."""
    contender.restart()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        contender.decode(steps)
    events = [each for each in profiler.events() if each.device_type.name == "CUDA"]
    events.sort(key=lambda event: event.time_range.start)
    times = defaultdict(list)
    for event in events:
        times[event.name[:90]].append(event.device_time_total)
    print(f"  kernels of {contender.name}")
    for name, each in sorted(times.items(), key=lambda entry: -sum(entry[1]))[:12]:
        print(f"    {len(each) / steps:6.1f} x {statistics.mean(each):7.1f} us  {name}")
    middle = len(events) // 2
    for event in events[middle - 8 : middle + 24]:
        start = event.time_range.start - events[middle].time_range.start
        print(f"    at {start:7.1f} for {event.device_time_total:5.1f} us  {event.name[:60]}")


def check(sizes: Sizes, arguments: argparse.Namespace) -> bool:
    device, length, steps = ("cpu", 40, 4) if arguments.rehearse else ("cuda", 128, 64)
    llama = Llama(sizes)
    prompt = np.random.default_rng(1).integers(0, sizes.vocabulary, length).tolist()
    with tempfile.TemporaryDirectory() as folder:
        write_folder(llama, Path(folder))
        start = time.perf_counter()
        model = headrace.load_language_model(
            folder, headrace.Context("cuda:0"), cache_type=np.float16
        )
    chat = model.create_sequence()
    chat.append(prompt).result()
    print(f"{sizes.name}: loaded, tuned and prompted in {time.perf_counter() - start:.1f} s")
    passes = agrees(chat, TorchDecoder(llama, device, torch.float32, CAPACITY), device, steps)

    decoder = TorchDecoder(llama, device, torch.float16, CAPACITY)
    contenders = [headrace_contender(chat, length)]
    for folds_heads in [True, False]:
        contenders.append(
            torch_contender(decoder, torch.tensor(prompt, device=device), folds_heads)
        )
    if arguments.rehearse:
        return passes and all(each.time(steps) > 0 for each in contenders)
    compare(contenders, steps)
    for contender in contenders if arguments.profile else []:
        profile(contender, 8)
    return passes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the models whose names match this")
    parser.add_argument("--profile", action="store_true", help="also list the kernels' times")
    parser.add_argument("--log", action="store_true", help="also log each candidate's time")
    parser.add_argument(
        "--rehearse", action="store_true", help="a tiny model, with PyTorch on the CPU"
    )
    arguments = parser.parse_args()
    logger = logging.getLogger("headrace")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.DEBUG if arguments.log else logging.WARNING)
    headrace.set_logger(logger)
    print(f"PyTorch {torch.__version__}")
    with torch.no_grad():
        verdicts = [
            check(sizes, arguments)
            for sizes in ([REHEARSAL] if arguments.rehearse else MODELS)
            if re.search(arguments.only, sizes.name)
        ]
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
