"""Checks that `headrace run` agrees with ONNX Runtime on public models."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from model_cache import MODELS, Feeds, image_feeds, text_feeds
from numpy.typing import NDArray

TOLERANCE = 1e-4
TEXT_SHAPES = [(1, 1), (1, 16), (3, 37), (2, 128), (8, 64), (1, 512)]
IMAGE_BATCHES = [1, 3]


def run_headrace(program: Path, model: Path, feeds: Feeds, flags: list[str]) -> NDArray[Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = [str(program), "run", str(model), "--output-dir", str(folder / "out"), *flags]
        for name, array in feeds.items():
            np.save(folder / f"{name}.npy", array)
            command += ["--input", f"{name}={folder / name}.npy"]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=900)
        # A fallback to the CPU is a warning.
        if ended.returncode != 0 or ended.stderr:
            raise RuntimeError(f"{model}: {ended.stderr}")
        (output,) = (folder / "out").iterdir()
        return np.asarray(np.load(output))


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    wide = expected.astype(np.float64)
    return float(np.linalg.norm(actual - wide) / np.linalg.norm(wide))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the headrace program")
    parser.add_argument("--only", default="", help="check the models whose names hold this")
    parser.add_argument("--device", default="cpu", help="on a GPU, nothing may fall back")
    arguments = parser.parse_args()

    verdicts = []
    for model in (each for each in MODELS if arguments.only in each.name):
        session = onnxruntime.InferenceSession(model.path())
        if model.takes_text:
            cases = [text_feeds(batch, length, padded=length > 1) for batch, length in TEXT_SHAPES]
        else:
            cases = [image_feeds(batch) for batch in IMAGE_BATCHES]
        for feeds, flags in [*((feeds, []) for feeds in cases), (cases[1], ["--no-optimize"])]:
            options = ["--device", arguments.device, *flags]
            actual = run_headrace(arguments.program, model.path(), feeds, options)
            error = relative_error(actual, session.run(None, feeds)[0])
            verdicts.append(error <= TOLERANCE)
            shape = "x".join(map(str, next(iter(feeds.values())).shape))
            case = " ".join([shape, *flags])
            print(f"{model.name:24} {case:27} {error:.1e} {'ok' if verdicts[-1] else 'FAILED'}")
    print(f"{sum(verdicts)} passed, {verdicts.count(False)} failed")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
