"""ONNX Runtime's Python interface, so that trying Headrace means changing an import."""

from __future__ import annotations

import dataclasses
import enum
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from headrace import _core
from headrace._core import Context, DeviceKind, DType, Future, StopSource, StopToken, ValueInfo
from headrace.errors import InvalidArgumentError
from headrace.typing import TensorLike

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]

_PROVIDERS = {
    DeviceKind.cuda: "CUDAExecutionProvider",
    DeviceKind.opencl: "OpenCLExecutionProvider",
    DeviceKind.cpu: "CPUExecutionProvider",
}
_ONNX_TYPES = {
    DType.boolean: "bool",
    DType.i8: "int8",
    DType.i16: "int16",
    DType.i32: "int32",
    DType.i64: "int64",
    DType.u8: "uint8",
    DType.u16: "uint16",
    DType.u32: "uint32",
    DType.u64: "uint64",
    DType.f16: "float16",
    DType.bf16: "bfloat16",
    DType.f32: "float",
    DType.f64: "double",
}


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


@dataclasses.dataclass(slots=True)
class SessionOptions:
    """Only the first two have an effect. The rest tune parts that Headrace does not have."""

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
    profile_file_prefix: str = ""
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    _entries: dict[str, str] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


class RunOptions:
    """Setting `terminate` cancels the runs that have these options, until it is cleared.

    `logid` is their name in errors and in a monitor's report.
    """

    def __init__(self) -> None:
        self._stop = StopSource()
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""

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


@dataclasses.dataclass(frozen=True)
class NodeArg:
    """An input or output. As in ONNX Runtime, the shape is empty if the rank is unknown."""

    name: str
    type: str
    shape: list[int | str | None]


def _node_arg(info: ValueInfo) -> NodeArg:
    return NodeArg(info.name, f"tensor({_ONNX_TYPES[info.dtype]})", list(info.shape or ()))


def get_available_providers() -> list[str]:
    """The GPU provider that this machine seems set up for, if any, and then the CPU's.

    It does not start CUDA, so a session may still find the GPU unusable and take the CPU.
    """
    kinds = dict.fromkeys([_core.likely_device_kind(), DeviceKind.cpu])
    return [_PROVIDERS[kind] for kind in kinds]


def _device_for(
    providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]] | None
) -> str:
    """The first provider that can run graphs on this machine, or else the CPU."""
    if isinstance(providers, str):
        raise TypeError("providers must be a list")
    if provider_options is not None and len(provider_options) != len(providers):
        raise InvalidArgumentError(
            f"there are {len(providers)} providers, but options for {len(provider_options)}"
        )
    kinds = {name: kind for kind, name in _PROVIDERS.items()}
    for index, provider in enumerate(providers):
        name, options = (provider, {}) if isinstance(provider, str) else provider
        if provider_options is not None:
            options = provider_options[index]
        if kinds.get(name) is DeviceKind.cpu:
            break
        objection = f"Headrace has {', '.join(kinds)}"
        if name in kinds:
            device = f"{kinds[name].name}:{options.get('device_id', 0)}"
            if not (objection := _core.objection_to_graphs(device)):
                return device
        warnings.warn(f"{name} is not available: {objection}", stacklevel=3)
    return "cpu"


class InferenceSession:
    """A model that is ready to run, from any number of threads at once.

    `device` is an id such as "cuda:0", "auto", or a Context. It is instead of `providers`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        device: str | Context | None = None,
    ) -> None:
        self._options = options = sess_options or SessionOptions()
        if device is None:
            device = _device_for(providers or (), provider_options)
        elif providers:
            raise InvalidArgumentError("give a device or providers, not both")
        if isinstance(device, str):
            device = Context(device, threads=max(options.intra_op_num_threads, 0))
        optimize = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = _core.Session(path_or_bytes, device, optimize)

    @property
    def executable(self) -> _core.Executable:
        """The same model, for streams of your own. Its context is the session's."""
        return self._session.executable

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, TensorLike | None],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """Gives the outputs of those names, or all of them for None."""
        return self._session.run(output_names, input_feed, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, TensorLike | None],
        callback: Callable[[list[NDArray[Any]], Any, str], object] | None = None,
        user_data: Any = None,
        run_options: RunOptions | None = None,
    ) -> Future[list[NDArray[Any]]]:
        """Calls `callback(outputs, user_data, error)` on a host thread; no error is "".

        It also gives a future, which can be awaited. Leave the feeds as they are until then.
        """
        future = self._session.submit(output_names, input_feed, run_options)

        def report(done: Future[list[NDArray[Any]]]) -> None:
            assert callback is not None
            try:
                outputs, error = done.result(), ""
            except Exception as failure:
                outputs, error = [], str(failure)
            callback(outputs, user_data, error)

        if callback is not None:
            future.add_done_callback(report)
        return future

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self._session.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, which `get_inputs` leaves out."""
        return [_node_arg(info) for info in self._session.overridable_inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(info) for info in self.executable.outputs]

    def get_providers(self) -> list[str]:
        """The CPU comes last, since it runs what a GPU has no kernel for."""
        kinds = dict.fromkeys([self.executable.context.properties.kind, DeviceKind.cpu])
        return [_PROVIDERS[kind] for kind in kinds]

    def get_session_options(self) -> SessionOptions:
        return self._options
