"""InferenceSession."""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace import _core
from headrace._core import Context, DeviceKind, Future, Tensor, ValueInfo
from headrace.errors import Error, InvalidArgumentError
from headrace.onnxruntime._binding import IOBinding
from headrace.onnxruntime._errors import of_loading, of_running
from headrace.onnxruntime._options import GraphOptimizationLevel, RunOptions, SessionOptions
from headrace.onnxruntime._profiling import Profile
from headrace.onnxruntime._providers import PROVIDERS, Placement, Provider, ProviderOptions, place
from headrace.onnxruntime._saving import save_copy
from headrace.onnxruntime._types import TYPE_NAMES
from headrace.onnxruntime._values import OrtValue

# What ONNX Runtime gives as the version of a model that states none.
_NO_VERSION = 2**63 - 1


@dataclasses.dataclass(frozen=True)
class NodeArg:
    """An input or output. As in ONNX Runtime, the shape is empty if the rank is unknown."""

    name: str
    type: str
    shape: list[int | str | None] = dataclasses.field(hash=False)


@dataclasses.dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def _node_arg(info: ValueInfo) -> NodeArg:
    return NodeArg(info.name, TYPE_NAMES[info.dtype], list(info.shape or ()))


def _copies(ports: Sequence[NodeArg]) -> list[NodeArg]:
    """Programs write their own sizes into the shapes that they get."""
    return [NodeArg(port.name, port.type, list(port.shape)) for port in ports]


class InferenceSession:
    """A model that is ready to run, from any number of threads at once.

    `device` is an id such as "cuda:0", "auto", or a Context. It is instead of `providers`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        device: str | Context | None = None,
        **kwargs: Any,
    ) -> None:
        if device is not None and providers:
            raise InvalidArgumentError("give a device or providers, not both")
        # Libraries read the attributes that ONNX Runtime's sessions have, so these have its names.
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = path_or_bytes = os.fspath(path_or_bytes)
        elif device is None:  # Only `set_providers` needs them again.
            self._model_bytes = path_or_bytes
        self._sess_options = options = sess_options or SessionOptions()
        self._profile_start_ns, self._profile_path = 0, ""
        self._write_profile: Callable[[], str | None] | None = None
        providers = providers or options._added.providers
        placement = place(providers, provider_options) if device is None else Placement(device)
        self._load(path_or_bytes, placement)
        if options.optimized_model_filepath:
            files = self._sess.info.external_files
            save_copy(path_or_bytes, files, options.optimized_model_filepath)

    def _load(self, model: str | bytes, placement: Placement) -> None:
        options, added = self._sess_options, self._sess_options._added
        try:
            context = placement.open(options.intra_op_num_threads)
            provider = PROVIDERS[context.properties.kind]
            profile = None
            if options.enable_profiling:
                profile = Profile(options.profile_file_prefix, context, provider)
            self._sess = session = _core.Session(
                model,
                context,
                optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
                precision=placement.precision,
                stream=placement.stream(context),
                named_sizes=added.named_sizes,
                denoted_sizes=added.denoted_sizes,
                weights=added.weights,
            )
        except Error as error:
            raise of_loading(error) from None
        if profile:
            profile.loading.end()
            self._profile_start_ns = profile.start_ns
            # A profile that nobody ends is written when its session goes.
            self._write_profile = weakref.finalize(self, profile.write)
        self._placement = placement
        # The CPU comes last, since it runs what a GPU has no kernel for.
        self._provider_options = {provider: placement.options}
        self._provider_options.setdefault(PROVIDERS[DeviceKind.cpu], {})
        self._providers = list(self._provider_options)
        self._inputs_meta = [
            NodeArg(port.name, port.type, list(port.shape or ()))
            for port in session.info.input_ports
        ]
        inferred = {info.name: _node_arg(info) for info in session.executable.outputs}
        self._outputs_meta = [
            inferred.get(port.name) or NodeArg(port.name, port.type, list(port.shape or ()))
            for port in session.info.output_ports
        ]
        self._overridable_initializers = [_node_arg(info) for info in session.overridable_inputs]

    @property
    def executable(self) -> _core.Executable:
        """The same model, for streams of your own. Its context is the session's."""
        return self._sess.executable

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Gives the outputs of those names, or all of them for None.

        A tensor is an array, a sequence is a list, a map is a dict, and an empty optional is None.
        """
        try:
            return self._sess.run(output_names, input_feed, run_options)
        except Error as error:
            raise of_running(error) from None

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object] | None = None,
        user_data: Any = None,
        run_options: RunOptions | None = None,
    ) -> Future[list[Any]]:
        """Calls `callback(outputs, user_data, error)` on a host thread; no error is "".

        It also gives a future, which can be awaited. Leave the feeds as they are until then.
        """
        try:
            future = self._sess.submit(output_names, input_feed, run_options)
        except Error as error:
            raise of_running(error) from None

        def report(done: Future[list[Any]]) -> None:
            assert callback is not None
            try:
                outputs, error = done.result(), ""
            except Exception as failure:
                outputs, error = [], str(failure)
            callback(outputs, user_data, error)

        if callback is not None:
            future.add_done_callback(report)
        return future

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The outputs stay on the session's device."""
        return self._run_into(output_names, input_dict_ort_values, {}, run_options)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(self, run_options)

    def _run_into(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        targets: Mapping[str, Tensor],
        options: RunOptions | None,
    ) -> list[OrtValue]:
        try:
            outputs = self._sess.run_into(names, feeds, targets, options)
        except Error as error:
            raise of_running(error) from None
        types = {port.name: port.type for port in self._outputs_meta}
        names = names or [port.name for port in self._outputs_meta]
        return [OrtValue(each, types[name]) for name, each in zip(names, outputs, strict=True)]

    def get_inputs(self) -> list[NodeArg]:
        return _copies(self._inputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default, which `get_inputs` leaves out."""
        return _copies(self._overridable_initializers)

    def get_outputs(self) -> list[NodeArg]:
        return _copies(self._outputs_meta)

    def get_modelmeta(self) -> ModelMetadata:
        found = self._sess.info.metadata
        return ModelMetadata(
            producer_name=found.producer_name,
            graph_name=found.graph_name,
            domain=found.domain,
            description=found.description,
            graph_description=found.graph_description,
            version=_NO_VERSION if found.version is None else found.version,
            custom_metadata_map=found.properties,
        )

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: ProviderOptions | None = None,
    ) -> None:
        """Loads the model again, unless that would change nothing. A failure leaves it as it is."""
        if (placement := place(providers or (), provider_options)) == self._placement:
            return
        if (model := self._model_path or self._model_bytes) is None:
            raise InvalidArgumentError("a session that was made of bytes for a device stays on it")
        write_old_profile = self._write_profile
        self._load(model, placement)
        if write_old_profile is not None:  # As in ONNX Runtime, a profile ends with its model.
            write_old_profile()

    def disable_fallback(self) -> None:
        """A run that fails on a GPU is never repeated on the CPU."""

    def enable_fallback(self) -> None:
        """It has no effect: see `disable_fallback`."""

    def end_profiling(self) -> str:
        """Writes the profile, and gives the name of its file; "" if profiling is not enabled."""
        if self._write_profile is not None:
            self._profile_path = self._write_profile() or self._profile_path
        return self._profile_path

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start_ns
