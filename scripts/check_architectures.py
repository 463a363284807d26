"""Checks that the Python package agrees with ONNX Runtime on models of many architectures."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import headrace
import numpy as np
import onnxruntime
from architectures import ARCHITECTURES, decoding_feeds
from check_models import relative_error
from compact_models import COMPACT, MOST_DISTANCE_RATIO, Compact, distances
from model_cache import Feeds
from published_models import KOKORO, PUBLISHED, kokoro_feeds, voiced_sound
from tally import Tally

# Kokoro turns a rounding into another waveform, so ONNX Runtime differs from itself when its
# optimisation is switched off. Headrace's spectrogram may be this many times as far from it, and
# its loudness this far outside the two.
MOST_SPREADS = 1.6
MOST_DECIBELS = 3


def generate(session: Any, count: int) -> list[int]:
    """Greedy decoding, in which each step is fed the keys and values of the one before."""
    feeds = decoding_feeds(5, 0)
    feeds["input_ids"] = np.array([[464, 3139, 286, 4881, 318]])
    tokens: list[int] = []
    while len(tokens) < count:
        logits, *cache = session.run(None, feeds)
        tokens.append(int(logits[0, -1].argmax()))
        following = [np.array([tokens[-1:]]), feeds["position_ids"][:, -1:] + 1, *cache]
        feeds = dict(zip(feeds, following, strict=True))
    return tokens


def listen(session: Any) -> Any:
    """Silero's chance of speech in each 32 ms, with a state of the size that the model declares."""
    declared = session.get_outputs()[1].shape
    state = np.zeros([size if isinstance(size, int) else 1 for size in declared], np.float32)
    chances = []
    for window in np.lib.stride_tricks.sliding_window_view(voiced_sound(32000), 576)[::512]:
        chance, state = session.run(None, {"input": [window], "state": state, "sr": [16000]})
        chances.append(chance.item())
    return np.array(chances)


def classes(session: Any, feeds: Feeds) -> list[int]:
    return list(session.run(None, feeds)[0].argmax(1))


def spectrogram(sound: Any) -> Any:
    """In decibels."""
    frames = np.lib.stride_tricks.sliding_window_view(sound, 1024)[::256]
    return 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(1024))) + 0.01)


def check_kokoro(device: str, report: Callable[[str, str, bool], None]) -> None:
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = [
        headrace.InferenceSession(KOKORO.path(), device=device),
        onnxruntime.InferenceSession(KOKORO.path()),
        onnxruntime.InferenceSession(KOKORO.path(), plain),
    ]
    for feeds in kokoro_feeds():
        sounds = [session.run(None, feeds)[0][0] for session in sessions]
        ours, peer, unoptimised = map(spectrogram, sounds)
        spreads = np.abs(ours - peer).mean() / np.abs(unoptimised - peer).mean()
        report(KOKORO.name, f"spectrogram, {spreads:.2f} of the spread", spreads <= MOST_SPREADS)
        level, *levels = (20 * np.log10(sound.std()) for sound in sounds)
        low, high = sorted(levels)
        within = low - MOST_DECIBELS <= level <= high + MOST_DECIBELS
        report(KOKORO.name, f"{level:.1f} dB, beside {low:.1f} and {high:.1f}", within)


def check_compact(case: Compact, device: str, report: Callable[[str, str, bool], None]) -> None:
    sessions = [
        onnxruntime.InferenceSession(case.original.model.path()),
        headrace.InferenceSession(case.model.path(), device=device),
        onnxruntime.InferenceSession(case.model.path()),
    ]
    ours, peer = distances(case.original, *(partial(each.run, None) for each in sessions))
    text = f"{ours:.1e} from f32, {ours / peer:.2f} of the peer"
    report(case.model.name, text, ours <= MOST_DISTANCE_RATIO * peer)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="check the models whose names hold this")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    tally = Tally(text_width=36)
    report = tally.report

    everything = ARCHITECTURES + PUBLISHED
    for each in (each for each in everything if arguments.only in each.model.name):
        name, path = each.model.name, each.model.path()
        ours = headrace.InferenceSession(path, device=arguments.device)
        peer = onnxruntime.InferenceSession(path)
        for feeds in each.cases():
            error = max(map(relative_error, ours.run(None, feeds), peer.run(None, feeds)))
            shape = "x".join(map(str, next(iter(feeds.values())).shape))
            report(name, f"{shape:27} {error:.1e}", error <= each.tolerance)
        if name == "distilgpt2":
            report(name, "40 generated tokens", generate(ours, 40) == generate(peer, 40))
        if name.startswith("magika"):
            report(name, "the same classes", classes(ours, feeds) == classes(peer, feeds))
        if name == "silero-vad":
            error = relative_error(listen(ours), listen(peer))
            report(name, f"{'two seconds, step by step':27} {error:.1e}", error <= each.tolerance)
    for case in (each for each in COMPACT if arguments.only in each.model.name):
        check_compact(case, arguments.device, report)
    if arguments.only in KOKORO.name:
        check_kokoro(arguments.device, report)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
