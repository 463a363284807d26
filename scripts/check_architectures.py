"""Checks that the Python package agrees with ONNX Runtime on models of many architectures."""

import argparse
import sys
from typing import Any

import headrace
import numpy as np
import onnxruntime
from architectures import ARCHITECTURES, decoding_feeds
from check_models import relative_error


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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="check the models whose names hold this")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    verdicts = []

    def report(name: str, text: str, passed: bool) -> None:
        verdicts.append(passed)
        print(f"{name:24} {text:36} {'ok' if passed else 'FAILED'}", flush=True)

    for each in (each for each in ARCHITECTURES if arguments.only in each.model.name):
        name, path = each.model.name, each.model.path()
        ours = headrace.InferenceSession(path, device=arguments.device)
        peer = onnxruntime.InferenceSession(path)
        for feeds in each.cases():
            error = max(map(relative_error, ours.run(None, feeds), peer.run(None, feeds)))
            shape = "x".join(map(str, next(iter(feeds.values())).shape))
            report(name, f"{shape:27} {error:.1e}", error <= each.tolerance)
        if name == "distilgpt2":
            report(name, "40 generated tokens", generate(ours, 40) == generate(peer, 40))
    print(f"{sum(verdicts)} passed, {verdicts.count(False)} failed")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
