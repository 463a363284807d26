"""Every ONNX operator alone, at realistic sizes, beside ONNX Runtime. Exits with 1 on a miss.

The cases are in the `cases_*.py` beside this file; vocabulary.py says how to write one. The two
runtimes take turns, and a round's time is the least of its runs. A ratio is Headrace's cost over
ONNX Runtime's, so less is better.
"""

import argparse
import importlib
import math
import re
import sys
from collections import Counter
from pathlib import Path
from statistics import geometric_mean, median

import headrace
from measurement import ChildError, Options, Outcome, measure
from rounds import Ratio, Report, figure
from vocabulary import Case

MOST_TIME, MOST_MEMORY, MOST_MEAN = 3, 2, 0.8
SLOW, MOST_SLOW_SHARE = 1.5, 0.1
# A smaller peak counts as this much: one huge page or one thread's stack would decide its ratio.
LEAST_MEBIBYTES = 4


def all_cases() -> list[Case]:
    files = sorted(Path(__file__).parent.glob("cases_*.py"))
    cases = [case for file in files for case in importlib.import_module(file.stem).cases()]
    labels = Counter(case.label for case in cases)
    if repeated := [label for label, count in labels.items() if count > 1]:
        sys.exit(f"several cases are called {', '.join(repeated)}")
    return cases


def report_case(label: str, outcome: Outcome, report: Report) -> tuple[float, float] | None:
    """Prints its row, and gives its ratios of time and of memory if ONNX Runtime ran it."""
    sides = [each for each in [outcome.ours, outcome.peer] if each]
    times = [figure(median(each.milliseconds)) for each in sides]
    peaks = " / ".join(f"{each.mebibytes:.1f}" for each in sides if not math.isnan(each.mebibytes))
    if not outcome.peer:
        report.row(label, times[0], "no kernel", "", peaks)
        return None
    time = Ratio.of(outcome.ours.milliseconds, outcome.peer.milliseconds)
    report.row(label, *times, time, peaks)
    report.at_most(f"{label}, time", time.middle, MOST_TIME)
    ours, peers = (max(each.mebibytes, LEAST_MEBIBYTES) for each in sides)
    if peaks:
        report.at_most(f"{label}, memory", ours / peers, MOST_MEMORY)
    if outcome.disagreement:
        report.missed.append(f"{label}, results: {outcome.disagreement}")
    return time.middle, ours / peers


def summarise(ratios: list[tuple[float, float]], options: Options, report: Report) -> None:
    times, memories = zip(*ratios, strict=True)
    slow_share, mean = sum(each > SLOW for each in times) / len(times), geometric_mean(times)
    report.table(f"Of {len(times)} cases that both run", "Headrace", "At most")
    report.row("The worst ratio of time", f"{max(times):.2f}", MOST_TIME)
    if options.memory:
        report.row("The worst ratio of memory", f"{max(memories):.2f}", MOST_MEMORY)
    report.row(f"Ratios of time over {SLOW}", f"{slow_share:.1%}", f"{MOST_SLOW_SHARE:.0%}")
    report.row("The geometric mean of the ratios of time", f"{mean:.2f}", MOST_MEAN)
    report.at_most(f"The share of ratios over {SLOW}", slow_share, MOST_SLOW_SHARE)
    report.at_most("The geometric mean", mean, MOST_MEAN)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only labels that match this regex")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    parser.add_argument("--no-memory", action="store_true", help="measure only the time")
    arguments = parser.parse_args()
    options = Options(
        arguments.threads, arguments.rounds, arguments.cpu_time, not arguments.no_memory
    )

    cases, report, ratios = all_cases(), Report(), []
    report.table("Case", "Headrace, ms", "ONNX Runtime, ms", "Ratio", "Memory of each, MiB")
    for case in cases:
        if not re.search(arguments.pattern, case.label):
            continue
        try:
            if pair := report_case(case.label, measure(case, options), report):
                ratios.append(pair)
        except ChildError as failure:
            report.row(case.label, "fails", "", "", "")
            report.missed.append(f"{case.label}: {failure}")
    if ratios:
        summarise(ratios, options, report)
    covered = {operator for case in cases for operator in case.operators}
    bare = sorted(set(headrace.onnx_operators()) - covered)
    if bare and not arguments.pattern:
        report.missed.append(f"Operators with no case: {', '.join(bare)}")
    print()
    for line in report.missed:
        print(f"- Missed: {line}")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
