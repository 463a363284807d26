"""Runs a job of library_jobs.py in a process of its own, behind one runtime or the other."""

import os
import pickle
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

from language_models import optimum_environment
from library_jobs import JOBS, Job


class Worker:
    """With Headrace, the process is started as a user would: `python -m headrace.onnxruntime`."""

    def __init__(self, job: Job, with_headrace: bool) -> None:
        if job.model:
            job.model.path()
        environment = {**os.environ, "HF_HUB_OFFLINE": "1"}
        if job.name.startswith("optimum"):
            paths = [optimum_environment()["PYTHONPATH"], os.environ.get("PYTHONPATH", "")]
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        launcher = ["-m", "headrace.onnxruntime"] if with_headrace else []
        self._process = subprocess.Popen(
            [sys.executable, *launcher, __file__, job.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        self.answer, loaded_the_peer = self._receive()
        if loaded_the_peer == with_headrace:
            raise ChildProcessError(f"{job.name} ran on the wrong runtime")

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def milliseconds(self, seconds: float) -> float:
        """The median time of the job, which is repeated for so long."""
        assert self._process.stdin
        self._process.stdin.write(f"{seconds}\n".encode())
        self._process.stdin.flush()
        return float(self._receive())

    def _receive(self) -> Any:
        assert self._process.stdout
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            raise ChildProcessError(f"the job ended with {self._process.wait()}") from None


def main() -> None:
    # What the libraries print must not get among the answers.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send(message: object) -> None:
        pickle.dump(message, answers)
        answers.flush()

    work = next(job for job in JOBS if job.name == sys.argv[1]).start()
    send((work(), "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text()))
    for line in sys.stdin:
        samples: list[float] = []
        end = time.perf_counter() + float(line)
        while (start := time.perf_counter()) < end or not samples:
            work()
            samples.append(time.perf_counter() - start)
        send(median(samples) * 1e3)


if __name__ == "__main__":
    main()
