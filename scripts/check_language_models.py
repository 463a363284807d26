"""Checks the logits and tokens of language models against transformers and ONNX Runtime."""

import argparse
import itertools
import json
import operator
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import headrace
import numpy as np
import onnxruntime
from check_models import relative_error
from language_models import (
    CHECKED,
    PUBLIC_F32,
    SMOLLM2_INT4,
    TINY_F16,
    TINY_INT4,
    LanguageModel,
    prepare,
)
from model_cache import Feeds
from numpy.typing import NDArray
from tally import Tally

Logits = NDArray[Any]
Step = Callable[[list[int]], Logits]
"""Appends tokens to one sequence, and returns the logits of the last."""
Verdicts = Iterator[tuple[str, bool]]

GREEDY_STEPS = 200
MOST_PERPLEXITY_CHANGE = 0.01
# In 4-bit files each runtime rounds the activations to 8 bits, in a way of its own.
F32_TOLERANCE, F16_TOLERANCE, INT4_TOLERANCE = 1e-4, 2e-2, 1e-1
# These files do not compute what transformers does, so ONNX Runtime is their reference. Optimum
# leaves out Gemma 2's softcap, and the builder gives OLMo RMS norms. The rest differ by about 4e-4.
UNFAITHFUL = ["tiny-gemma2-optimum", "tiny-olmo-builder"]
UNFAITHFUL += [f"tiny-{each}-builder" for each in ["gemma", "gemma2", "gemma3", "phi", "nemotron"]]
# On a CPU, ONNX Runtime refuses query and key norms inside GroupQueryAttention.
BEYOND_ONNXRUNTIME = ["tiny-qwen3-builder-f16"]
TEXT = """\
The mill stood a mile below the village, where the valley narrows and the river runs fast. Above \
it, a low stone weir turned part of the water into a channel, which followed the hillside until it \
was higher than the roof of the wheel house. Every morning the miller walked along this channel \
with a rake, and pulled out the leaves and branches that had come down in the night. Then he \
opened the gate, a little at first, and listened as the wheel began to turn.

His daughter kept the accounts. She knew which farmers paid in money and which paid in grain, and \
she knew that the work was never spread evenly through the year. After the harvest, carts waited \
in the lane from dawn until dusk. In spring there were whole weeks when nobody came, and the \
family mended sacks, cut new teeth for the wooden gears and sharpened the stones by hand.

One dry summer the river fell so low that the wheel could run for only three hours a day. The \
farmers quarrelled about whose turn it was, and the baker complained that he needed just one sack, \
but had to wait behind men who had brought forty. So the daughter made a rule. Large orders would \
be ground one sack at a time, and anyone with a small and urgent order could go next, as soon as \
the sack on the stones was finished. The farmers lost a few minutes each day, and the village had \
its bread every morning.

When the rain returned in October, there was no longer any need for the rule, but nobody wanted to \
give it up. Many years later the mill was sold, and an engine took the place of the wheel. The \
channel is still there, full of ferns, and children who follow it through the wood are surprised \
to find that it ends in the air, high above the river."""


def open_headrace(model: LanguageModel, device: str, cache_type: Any = np.float32) -> Step:
    context = headrace.Context(device)
    loaded = headrace.load_language_model(model.folder(), context, cache_type=cache_type)
    sequence = loaded.create_sequence()

    def step(tokens: list[int]) -> Logits:
        sequence.append(tokens).result()
        return np.array(sequence.logits().result())

    return step


def open_transformers(model: LanguageModel) -> Step:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Only the eager attention applies Gemma 2's softcap.
    module = transformers.AutoModelForCausalLM.from_pretrained(
        model.checkpoint(), dtype=torch.float32, attn_implementation="eager"
    )
    cache = None

    def step(tokens: list[int]) -> Logits:
        nonlocal cache
        with torch.no_grad():
            result = module(torch.tensor([tokens]), cache=cache, use_cache=True)
        cache = result.past_key_values
        return np.array(result.logits[0, -1].numpy())

    return step


def empty_cache(model: LanguageModel, session: Any) -> Feeds:
    cache: Feeds = {}
    for each in (each for each in session.get_inputs() if each.name.startswith("past_key_values")):
        _, heads, length, head_size = each.shape
        capacity = 0
        if not model.from_optimum:
            settings = json.loads((model.folder() / "genai_config.json").read_text())
            decoder = settings["model"]["decoder"]
            head_size = decoder["head_size"]
            # The cache of a layer with a window has a fixed size, and drops its oldest keys.
            if length == "past_sliding_length":
                capacity = decoder["sliding_window"]["window_size"]
        element = np.float16 if each.type == "tensor(float16)" else np.float32
        cache[each.name] = np.zeros((1, heads, capacity, head_size), element)
    return cache


def session_steps(model: LanguageModel, session: Any) -> Step:
    """Each step is fed the keys and values of the one before."""
    cache, length = empty_cache(model, session), 0
    inputs = [each.name for each in session.get_inputs()]
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in cache)]

    def step(tokens: list[int]) -> Logits:
        nonlocal length
        start, length = length, length + len(tokens)
        known = cache | {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": np.arange(start, length)[None],
            "use_cache_branch": np.array([start > 0]),
        }
        logits, *present = session.run(outputs, {name: known[name] for name in inputs})
        cache.update(zip(list(cache), present, strict=True))
        return np.array(logits[0, -1], np.float32)

    return step


def open_onnxruntime(model: LanguageModel) -> Step:
    return session_steps(model, onnxruntime.InferenceSession(model.file()))


def encode(model: LanguageModel, text: str) -> list[int]:
    from tokenizers import Tokenizer

    return list(Tokenizer.from_file(str(model.checkpoint() / "tokenizer.json")).encode(text).ids)


def greedy(step: Step, prompt: list[int]) -> list[int]:
    tokens = [int(step(prompt).argmax())]
    while len(tokens) < GREEDY_STEPS:
        tokens.append(int(step(tokens[-1:]).argmax()))
    return tokens


def perplexity(step: Step, tokens: list[int]) -> float:
    surprises = []
    for token, following in itertools.pairwise(tokens):
        logits = step([token]).astype(np.float64)
        surprises.append(np.logaddexp.reduce(logits) - logits[following])
    return float(np.exp(np.mean(surprises)))


def seeded_pieces(*lengths: int) -> list[list[int]]:
    generator = np.random.default_rng(0)
    return [generator.integers(3, 384, length).tolist() for length in lengths]


def compare(
    what: str, model: LanguageModel, ours: Step, to_transformers: bool, pieces: Sequence[list[int]]
) -> tuple[str, bool]:
    reference = open_transformers(model) if to_transformers else open_onnxruntime(model)
    tolerance = F16_TOLERANCE if model in TINY_F16 else F32_TOLERANCE
    if model in (SMOLLM2_INT4, *TINY_INT4):
        tolerance = INT4_TOLERANCE
    # Unlike Python's max, NumPy's keeps a NaN.
    error = float(np.max([relative_error(ours(piece), reference(piece)) for piece in pieces]))
    text = f"{what} beside {'transformers' if to_transformers else 'ONNX Runtime'}"
    return f"{text:36} {error:.1e}", error <= tolerance


def check_greedy(model: LanguageModel, device: str) -> Verdicts:
    prompt = encode(model, TEXT)[:24]
    loaded = headrace.load_language_model(model.folder(), headrace.Context(device))
    sequence = loaded.create_sequence()
    sequence.append(prompt)
    ours = list(sequence.generate(max_tokens=GREEDY_STEPS, stop_tokens=[]))
    expected = greedy(open_transformers(model), prompt)
    same = len(list(itertools.takewhile(bool, map(operator.eq, ours, expected))))
    yield f"the first {same} of {GREEDY_STEPS} greedy tokens", ours == expected


def check_perplexity(model: LanguageModel, device: str) -> Verdicts:
    tokens = encode(model, TEXT)
    peer = perplexity(open_onnxruntime(model), tokens)
    for cache_type in [headrace.DType.f32, headrace.DType.f16]:
        ours = perplexity(open_headrace(model, device, cache_type), tokens)
        text = f"perplexity {ours:.2f} beside {peer:.2f}, {cache_type.name} cache"
        yield text, abs(ours / peer - 1) <= MOST_PERPLEXITY_CHANGE


def check_logits(model: LanguageModel, device: str) -> Verdicts:
    faithful = model not in TINY_INT4 + TINY_F16 and model.name not in UNFAITHFUL
    to_transformers = faithful or model.name in BEYOND_ONNXRUNTIME
    pieces = seeded_pieces(100, *[1] * 8)
    yield compare("logits", model, open_headrace(model, device), to_transformers, pieces)


def check_session(model: LanguageModel, device: str) -> Verdicts:
    ours = session_steps(model, headrace.InferenceSession(model.file(), device=device))
    to_transformers = model.name in BEYOND_ONNXRUNTIME
    yield compare("a plain session", model, ours, to_transformers, seeded_pieces(100, 1))


def check_chat(model: LanguageModel, device: str) -> Verdicts:
    example = Path(__file__).resolve().parents[1] / "examples" / "chat.py"
    options = ["--model", str(model.folder()), "--device", device, "--temperature", "0"]
    questions = ["What is the capital of France?", "And of Germany?"]
    command = [sys.executable, str(example), *options, *questions]
    answers = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    yield "two turns of examples/chat.py", "Paris" in answers and "Berlin" in answers


def list_checks(model: LanguageModel) -> Iterator[Callable[[LanguageModel, str], Verdicts]]:
    if model in PUBLIC_F32:
        yield check_greedy
    elif model == SMOLLM2_INT4:
        yield check_perplexity
        yield check_chat
    else:
        yield check_logits
    if not model.from_optimum:
        yield check_session


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="check the models whose names hold this")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    tally = Tally(text_width=44)
    report = tally.report

    onnxruntime.set_default_logger_severity(3)
    models = [each for each in CHECKED if arguments.only in each.name]
    prepare(models)
    for model in models:
        for check in list_checks(model):
            try:
                for text, passed in check(model, arguments.device):
                    report(model.name, text, passed)
            except Exception as error:
                report(model.name, f"{check.__name__}: {type(error).__name__}: {error}", False)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
