"""Headrace and its peers behind one call. Each is imported only when it is first asked for."""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from model_cache import Feeds

Runner = Callable[[Feeds], Sequence[Any]]
TITLES = {"headrace": "Headrace", "onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


def load(name: str) -> Any:
    # Without this package, OpenVINO has no means to report its use.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module(name)


def open_session(name: str, path: Path, threads: int) -> Any:
    """Headrace takes ONNX Runtime's calls."""
    runtime = load(name)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    return runtime.InferenceSession(path, options, ["CPUExecutionProvider"])


def open_openvino(path: Path, threads: int, fixed_to: Feeds | None, held_to_f32: bool) -> Runner:
    core = load("openvino").Core()
    model = core.read_model(path)
    if fixed_to is not None:
        model.reshape({name: list(array.shape) for name, array in fixed_to.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
    if held_to_f32:
        settings |= {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True).to_tuple()


def open_model(
    name: str, path: Path, threads: int, fixed_to: Feeds | None = None, held_to_f32: bool = True
) -> Runner:
    """OpenVINO is faster when it is told the only shapes that it will meet, so it is.

    Unless it is held to f32, it computes in bf16 where the processor can.
    """
    if name == "openvino":
        return open_openvino(path, threads, fixed_to, held_to_f32)
    return partial(open_session(name, path, threads).run, None)
