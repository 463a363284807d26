import subprocess
import sys
import textwrap
import time
from pathlib import Path

import headrace
import numpy as np

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "demo" / "digits.onnx"
# Seconds after which something that must happen has not.
PATIENCE = 60


def floats(*values):
    return np.array(values, np.float32)


def doubler():
    """y = x + x, for f32 of any shape."""
    graph = headrace.Graph()
    x = graph.placeholder("x", np.float32)
    graph.output("y", x + x)
    return graph


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.001)
    return condition()


def run_python(*arguments, cwd=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, cwd=cwd)


def run_script(*parts):
    return run_python("-c", "\n".join(map(textwrap.dedent, parts)), cwd=ROOT)


class Foreign:
    """An array of another library, which has nothing but DLPack."""

    def __init__(self, source):
        self.source = source
        self.streams = []

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return self.source.__dlpack__(stream=stream, max_version=max_version)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()
