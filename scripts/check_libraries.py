"""Checks that libraries built on ONNX Runtime give the same answers with Headrace in its place."""

import argparse
import sys
from typing import Any

import numpy as np
from check_architectures import spectrogram
from headrace.compare.agreement import compare
from library_jobs import JOBS, Job
from library_worker import Worker
from tally import Tally

# A rounding changes Kokoro's waveform and may change a phoneme's length, so its sound is judged by
# its duration, and by its spectrum over all that time.
MOST_DURATION_GAP, MOST_DECIBELS = 0.03, 1.5


def compare_sounds(ours: Any, theirs: Any) -> tuple[str, bool]:
    longer = len(ours) / len(theirs) - 1
    gap = np.abs(spectrogram(ours).mean(0) - spectrogram(theirs).mean(0)).mean()
    passed = abs(longer) <= MOST_DURATION_GAP and gap <= MOST_DECIBELS
    return f"{longer:+.1%} in duration, {gap:.2f} dB in the spectrum", passed


def check(job: Job) -> tuple[str, bool]:
    try:
        with Worker(job, with_headrace=True) as ours, Worker(job, with_headrace=False) as theirs:
            answers = ours.answer, theirs.answer
    except ChildProcessError as failure:
        return str(failure), False
    if job.name == "kokoro-onnx":
        return compare_sounds(*answers)
    verdict = compare(*answers, job.tolerance)
    return verdict.text, verdict.agrees and len(answers[1]) > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the jobs whose names hold this")
    parser.add_argument("--device", help="ignored: the libraries choose their own")
    only = parser.parse_args().only
    tally = Tally(56)
    for job in JOBS:
        if only in job.name:
            tally.report(job.name, *check(job))
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
