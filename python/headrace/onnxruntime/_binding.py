"""I/O binding: runs that read and fill memory of the application's, on any device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from headrace._core import Context, DeviceKind, Tensor
from headrace.errors import InvalidArgumentError
from headrace.onnxruntime._devices import context_of
from headrace.onnxruntime._errors import of_running
from headrace.onnxruntime._options import RunOptions
from headrace.onnxruntime._values import OrtValue, moved_to, tensor_at

if TYPE_CHECKING:
    from headrace.onnxruntime._session import InferenceSession, NodeArg

_CUDA_LEGACY_STREAM = 1


def _check_name(name: str, role: str, ports: Sequence[NodeArg]) -> None:
    if all(port.name != name for port in ports):
        names = ", ".join(f'"{port.name}"' for port in ports)
        raise of_running(
            InvalidArgumentError(
                f'"{name}" is not an {role} of this model, whose {role}s are: {names}'
            )
        )


class IOBinding:
    """Bound memory is not copied. What is bound by its address must outlive the runs."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # The value to fill, or the device on which each run is to give a new one.
        self._outputs: dict[str, OrtValue | Context] = {}
        self._results: dict[str, OrtValue] = {}
        self._foreign_gpus: set[Context] = set()

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        session = self._session
        _check_name(name, "input", session._inputs_meta + session._overridable_initializers)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._held)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        context = self._foreign(device_type, device_id)
        self.bind_ortvalue_input(
            name, OrtValue(tensor_at(buffer_ptr, context, element_type, shape))
        )

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """With no `buffer_ptr`, each run gives a new value on that device."""
        if buffer_ptr is None:
            return self._bind_output(name, context_of(device_type, device_id))
        if element_type is None or shape is None:
            raise InvalidArgumentError("a buffer_ptr needs an element_type and a shape")
        context = self._foreign(device_type, device_id)
        self._bind_output(name, OrtValue(tensor_at(buffer_ptr, context, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue)

    def synchronize_inputs(self) -> None:
        """Waits for the default CUDA stream, on which other libraries write the bound memory."""
        for context in self._foreign_gpus:
            context.adopt_stream(_CUDA_LEGACY_STREAM).record(timing=False).synchronize()

    def synchronize_outputs(self) -> None:
        """A run returns only when its outputs are written, so there is nothing to wait for."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if missing := [name for name in self._outputs if name not in self._results]:
            raise RuntimeError(f'no run has given the output "{missing[0]}" yet')
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Any]:
        arrays = [value.numpy() for value in self.get_outputs()]
        return [each if each is None else each.copy() for each in arrays]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def _foreign(self, device_type: str, device_id: int) -> Context:
        context = context_of(device_type, device_id)
        if context.properties.kind is DeviceKind.cuda:
            self._foreign_gpus.add(context)
        return context

    def _bind_output(self, name: str, target: OrtValue | Context) -> None:
        _check_name(name, "output", self._session._outputs_meta)
        self._outputs[name] = target
        self._results.pop(name, None)
        if isinstance(target, OrtValue):
            self._results[name] = target

    def _run(self, session: InferenceSession, options: RunOptions | None) -> None:
        if not self._outputs:
            raise of_running(InvalidArgumentError("no output is bound"))
        self.synchronize_inputs()
        targets = {
            name: target._tensor()
            for name, target in self._outputs.items()
            if isinstance(target, OrtValue)
        }
        try:
            values = session._run_into(list(self._outputs), self._inputs, targets, options)
        except BaseException:
            # Otherwise a later run that reads one of them would fail with this error.
            for tensor in targets.values():
                tensor.clear_error()
            raise
        for (name, target), value in zip(self._outputs.items(), values, strict=True):
            if isinstance(target, Context):
                plain = isinstance(value._held, Tensor)
                self._results[name] = OrtValue(moved_to(target, value._held)) if plain else value
