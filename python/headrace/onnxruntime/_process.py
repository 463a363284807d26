"""The settings of the whole process. Only the seed is of a part that Headrace has."""

import os
from collections.abc import Mapping

from headrace import _core
from headrace.onnxruntime._devices import OrtArenaCfg, OrtMemoryInfo

# The version of ONNX Runtime whose interface this is. The folder in _path/ has it too.
VERSION = "1.32.0"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"Headrace {_core.version}, with the interface of ONNX Runtime {VERSION}"


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    """Random operators with no seed of their own then repeat their numbers, run for run."""
    _core.restart_entropy(seed % 2**64)


def set_default_logger_severity(severity: int) -> None:
    """Headrace logs only to the logger that `headrace.set_logger` gives it."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """See `set_default_logger_severity`."""


def disable_telemetry_events() -> None:
    """Headrace has no telemetry."""


def enable_telemetry_events() -> None:
    """Headrace has no telemetry."""


def preload_dlls(
    cuda: bool = True,
    cudnn: bool = True,
    msvc: bool = True,
    directory: str | os.PathLike[str] | None = None,
) -> None:
    """Headrace finds NVIDIA's libraries when it first needs them."""


def set_global_thread_pool_sizes(intra_op_num_threads: int, inter_op_num_threads: int) -> None:
    """All sessions already share one worker for each core."""


def create_and_register_allocator(info: OrtMemoryInfo, arena: OrtArenaCfg | None) -> None:
    """Each session has a pool of its own."""


def create_and_register_allocator_v2(
    provider: str, info: OrtMemoryInfo, options: Mapping[str, str], arena: OrtArenaCfg | None
) -> None:
    """See `create_and_register_allocator`."""
