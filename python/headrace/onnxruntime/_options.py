"""The options of sessions and runs."""

from __future__ import annotations

import dataclasses
import enum
import os
import warnings
from collections.abc import Mapping, Sequence

from headrace._core import StopSource, StopToken, Tensor
from headrace.errors import InvalidArgumentError
from headrace.onnxruntime._values import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    """Any level but the first means all of Headrace's rewrites."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f'the options have no configuration entry "{key}"')
    return entries[key]


@dataclasses.dataclass
class _Additions:
    """What the methods of SessionOptions have added."""

    entries: dict[str, str] = dataclasses.field(default_factory=dict)
    named_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    denoted_sizes: dict[str, int] = dataclasses.field(default_factory=dict)
    weights: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    providers: list[tuple[str, Mapping[str, str]]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(slots=True, eq=False)
class SessionOptions:
    """The manual says which of these tune parts that Headrace does not have."""

    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str | os.PathLike[str] = ""
    use_deterministic_compute: bool = False
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    use_per_session_threads: bool = True
    _added: _Additions = dataclasses.field(default_factory=_Additions, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._added.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._added.entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._added.named_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._added.denoted_sizes[denotation] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Sessions that are made from now on copy it, instead of reading the model's own."""
        self._added.weights[name] = value._tensor().to_host()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        if len(names) != len(values):
            raise InvalidArgumentError(f"there are {len(names)} names, but {len(values)} values")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        """For sessions that are given no providers of their own."""
        self._added.providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._added.providers)

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        """Programs often register one whatever the model is, so this only warns."""
        warnings.warn(
            f"Headrace cannot load the operators in {path}, so a model that uses them is refused. "
            "headrace.register_onnx_operator adds operators.",
            stacklevel=2,
        )


class RunOptions:
    """Setting `terminate` cancels the runs that have these options, until it is cleared.

    `logid` is their name in errors and in a monitor's report.
    """

    def __init__(self) -> None:
        self._stop = StopSource()
        self._entries: dict[str, str] = {}
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def _stop_token(self) -> StopToken:
        return self._stop.token

    @property
    def terminate(self) -> bool:
        return self._stop.token.stop_requested()

    @terminate.setter
    def terminate(self, value: bool) -> None:
        if value:
            self._stop.request_stop()
        elif self.terminate:
            self._stop = StopSource()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
