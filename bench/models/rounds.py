"""Alternating rounds, and the tables that report them."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    rounds: int
    seconds: float
    threads: int
    only: str


def alternate(contestants: Sequence[Callable[[], T]], rounds: int) -> list[list[T]]:
    """Each contestant's results. They take turns at going first."""
    results: list[list[T]] = [[] for _ in contestants]
    for first in range(rounds):
        for turn in range(first, first + len(contestants)):
            time.sleep(0.2)  # For the last one's threads to stop spinning.
            index = turn % len(contestants)
            results[index].append(contestants[index]())
    return results


def milliseconds(run: Callable[[T], object], inputs: Sequence[T], seconds: float) -> float:
    """The time of one call: the median over passes through all the inputs, after one to warm up."""
    samples: list[float] = []
    end = time.perf_counter() + seconds
    for count in itertools.count():
        start = time.perf_counter()
        if count > 1 and start > end:
            break
        for feeds in inputs:
            run(feeds)
        samples.append(time.perf_counter() - start)
    return median(samples[1:]) * 1e3 / len(inputs)


@dataclass(frozen=True)
class Ratio:
    middle: float
    low: float
    high: float

    @staticmethod
    def of(numerators: Sequence[float], denominators: Sequence[float]) -> "Ratio":
        ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
        return Ratio(median(ratios), min(ratios), max(ratios))

    def __str__(self) -> str:
        return f"{self.middle:.2f} ({self.low:.2f} to {self.high:.2f})"


def figure(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


class Report:
    """Prints Markdown tables, and keeps some ratios and the targets that were missed."""

    def __init__(self) -> None:
        self.missed: list[str] = []
        self.ratios: dict[str, dict[str, Ratio]] = {}

    def keep(
        self, what: str, ratios: Sequence[Ratio | None], second_peer: str = "OpenVINO"
    ) -> None:
        """For the chart: the ratios beside ONNX Runtime, and beside a second peer if that ran."""
        pairs = zip(["ONNX Runtime", second_peer], ratios, strict=False)
        self.ratios[what] = {peer: ratio for peer, ratio in pairs if ratio}

    def table(self, *titles: str) -> None:
        print()
        self.row(*titles)
        print("|---" * len(titles) + "|")

    def row(self, *cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    def at_least(self, what: str, value: float, target: float) -> None:
        if not value >= target:
            self.missed.append(f"{what}: {value:.3g}, under {target:g}")

    def at_most(self, what: str, value: float, target: float) -> None:
        if not value <= target:
            self.missed.append(f"{what}: {value:.3g}, over {target:g}")
