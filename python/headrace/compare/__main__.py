"""Runs an ONNX model in Headrace and in ONNX Runtime, and compares their results and their speed.

It exits with 0 if they agree, with 1 if they differ, and with 2 if either cannot run the model.
"""

import argparse
import contextlib
import importlib
import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import headrace
from headrace.compare.agreement import Verdict, compare
from headrace.compare.inputs import make_feeds

_ROUNDS = 5


class _RefusedError(Exception):
    pass


@contextlib.contextmanager
def _blaming(culprit: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _RefusedError(f"{culprit}: {error}") from None


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f'expected NAME=VALUE, got "{text}"')
    return name, value


def _shape(text: str) -> tuple[str, list[int]]:
    name, value = _assignment(text)
    sizes = value.split("x") if value else []
    if not all(size.isdecimal() for size in sizes):
        raise argparse.ArgumentTypeError(f'expected sizes such as 1x3x224x224, got "{value}"')
    return name, [int(size) for size in sizes]


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m headrace.compare", description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("--input", type=_assignment, action="append", default=[], metavar="NAME=FILE.npy")
    add("--shape", type=_shape, action="append", default=[], metavar="NAME=1x128")
    add("--seed", type=int, default=0, help="for the inputs that are generated")
    add("--device", default="cpu", help="Headrace's. ONNX Runtime runs on the CPU")
    add("--threads", type=int, default=0, help="for both; by default each chooses")
    add("--tolerance", type=float, help="the relative error allowed; by default 1e-4 for f32")
    add("--seconds", type=float, default=2, help="how long to time them; 0 does not")
    return parser.parse_args()


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {list(value.shape)}"
    return "empty" if value is None else f"{type(value).__name__} of {len(value)}"


def _print_table(title: str, rows: Sequence[Sequence[str]]) -> None:
    rows = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{title}")
    for row in rows:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip(), flush=True)


def _median_seconds(run: Callable[[], object], seconds: float) -> float:
    time.sleep(0.05)  # For the other runtime's threads to stop spinning.
    samples: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not samples:
        run()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


class _Comparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        self._peer = importlib.import_module("onnxruntime")
        if self._peer is headrace.onnxruntime:
            raise _RefusedError("`import onnxruntime` gives Headrace here, so there is no peer")
        self._arguments = arguments
        self._sessions = self._open(arguments.model)
        with _blaming("the inputs"):
            files, shapes = dict(arguments.input), dict(arguments.shape)
            self._feeds = make_feeds(self._sessions["Headrace"], files, shapes, arguments.seed)

    def _open(self, path: Path) -> dict[str, Any]:
        threads = self._arguments.threads
        with _blaming("Headrace cannot load it"):
            options = headrace.SessionOptions(intra_op_num_threads=threads)
            ours = headrace.InferenceSession(path, options, device=self._arguments.device)
        with _blaming("ONNX Runtime cannot load it"):
            peer_options = self._peer.SessionOptions()
            peer_options.intra_op_num_threads, peer_options.log_severity_level = threads, 4
            theirs = self._peer.InferenceSession(path, peer_options, ["CPUExecutionProvider"])
        return {"Headrace": ours, "ONNX Runtime": theirs}

    def _verdicts(self, sessions: dict[str, Any]) -> dict[str, tuple[Any, Verdict]]:
        names = [output.name for output in sessions["Headrace"].get_outputs()]
        results = []
        for runtime, session in sessions.items():
            with _blaming(f"{runtime} cannot run it on these inputs (see --input and --shape)"):
                results.append(session.run(names, self._feeds))
        return {
            name: (ours, compare(ours, theirs, self._arguments.tolerance))
            for name, ours, theirs in zip(names, *results, strict=True)
        }

    def print_agreement(self) -> bool:
        print(f"Headrace {headrace.__version__} and ONNX Runtime {self._peer.__version__}")
        _print_table("Inputs", [[name, _describe(each)] for name, each in self._feeds.items()])
        verdicts = self._verdicts(self._sessions)
        rows = [
            [name, _describe(value), "agrees" if verdict.agrees else "DIFFERS", verdict.text]
            for name, (value, verdict) in verdicts.items()
        ]
        _print_table("Outputs", rows)
        return all(verdict.agrees for _, verdict in verdicts.values())

    def print_speed(self) -> None:
        runs = [partial(session.run, None, self._feeds) for session in self._sessions.values()]
        turn = self._arguments.seconds / _ROUNDS / len(runs)
        rounds = [[_median_seconds(run, turn) for run in runs] for _ in range(_ROUNDS)]
        rows = [
            [name, f"{statistics.median(times) * 1e3:.4g} ms"]
            for name, times in zip(self._sessions, zip(*rounds, strict=True), strict=True)
        ]
        _print_table(f"Speed, in {_ROUNDS} alternating rounds", rows)
        ratios = sorted(theirs / ours for ours, theirs in rounds)
        print(
            f"Headrace runs at {statistics.median(ratios):.2f} times ONNX Runtime's speed "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f})."
        )

    def print_first_difference(self) -> None:
        from headrace.compare.bisection import first_difference  # It imports onnx, which is slow.

        def judge(path: Path) -> dict[str, Verdict] | None:
            try:
                return {name: each for name, (_, each) in self._verdicts(self._open(path)).items()}
            except _RefusedError:
                return None

        with _blaming("the model cannot be taken apart"):
            culprit = first_difference(self._arguments.model, judge)
        if culprit is None:
            print("\nNo node is to blame: they agreed when the model was run again.")
            return
        node = culprit.node
        rows = [
            ["node", node.name or "(it has no name)"],
            ["operator", ".".join(filter(None, [node.domain, node.op_type]))],
            ["inputs", ", ".join(node.input)],
            ["output", f"{culprit.value}: {culprit.verdict.text}"],
        ]
        _print_table("The first node at which they differ", rows)
        if culprit.unchecked:
            print(
                f"It may also be one of the {culprit.unchecked} before it, which run only with it."
            )


def main() -> int:
    arguments = _parse()
    try:
        if missing := [
            name for name in ("onnx", "onnxruntime") if not importlib.util.find_spec(name)
        ]:
            raise _RefusedError(f"it needs more packages: pip install {' '.join(missing)}")
        comparison = _Comparison(arguments)
        agrees = comparison.print_agreement()
        if arguments.seconds > 0:
            comparison.print_speed()
        if not agrees:
            comparison.print_first_difference()
    except _RefusedError as error:
        print("headrace.compare:", *map(_printable, str(error).splitlines()), file=sys.stderr)
        return 2
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
