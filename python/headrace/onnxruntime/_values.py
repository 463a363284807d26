"""OrtValue: a tensor on any device, or a value of one of ONNX's other types."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from headrace._core import Context, DeviceKind, Tensor, default_context, from_dlpack
from headrace.errors import InvalidArgumentError
from headrace.onnxruntime._devices import OrtMemoryInfo, context_of
from headrace.onnxruntime._types import STRING_NUMBER, TYPE_NAMES, TYPE_NUMBERS, dtype_of

_STRINGS = "tensor(string)"


def _allocate(context: Context, like: Tensor) -> Tensor:
    if context.properties.kind is DeviceKind.cpu:
        return Tensor.zeros(like.dtype, like.shape)
    return Tensor.empty(context.per_thread_stream(), like.dtype, like.shape)


def _copy(destination: Tensor, source: Tensor) -> None:
    if (destination.dtype, destination.shape) != (source.dtype, source.shape):
        raise InvalidArgumentError(
            f"a value of {destination.dtype.name} {list(destination.shape)} cannot take "
            f"{source.dtype.name} {list(source.shape)}"
        )
    source.wait()
    destination.clear_error()
    on_gpus = [each.buffer.context for each in (destination, source) if each.device != "cpu"]
    stream = (on_gpus[0] if on_gpus else default_context()).per_thread_stream()
    size = math.prod(source.shape) * source.dtype.itemsize
    stream.copy(destination.buffer.slice(0, size), source.buffer.slice(0, size))
    stream.synchronize()


def moved_to(context: Context, tensor: Tensor) -> Tensor:
    """The tensor itself, if it is on that device."""
    if tensor.device == context.device:
        return tensor
    copy = _allocate(context, tensor)
    _copy(copy, tensor)
    return copy


def tensor_at(address: int, context: Context, element_type: Any, shape: Sequence[int]) -> Tensor:
    dtype, sizes = dtype_of(element_type), list(shape)
    size = math.prod(sizes) * dtype.itemsize
    if size == 0:
        return Tensor.zeros(dtype, sizes)
    return Tensor.wrap(context.wrap_memory(address, size), dtype, sizes)


class OrtValue:
    """Make one with the class methods, or get one from a run."""

    __slots__ = ("__weakref__", "_held", "_type")

    def __init__(self, held: Any, type_name: str | None = None) -> None:
        """`held` is a Tensor, or else what `run` takes and gives for `type_name`."""
        self._held = held
        self._type = type_name or TYPE_NAMES[held.dtype]

    @property
    def __headrace_value__(self) -> Any:
        """What a run reads when it is fed this."""
        return self._held

    def _tensor(self) -> Tensor:
        if not isinstance(self._held, Tensor):
            raise InvalidArgumentError(f"expected a tensor of numbers, got {self._type}")
        return self._held

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """On the CPU it shares the memory of an array that is contiguous and writeable."""
        if numpy_obj.dtype.kind in "OUST":
            return cls(numpy_obj, _STRINGS)
        return cls(moved_to(context_of(device_type, device_id), Tensor(numpy_obj)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> OrtValue:
        """Takes the array's bits as another type of the same size, such as bfloat16."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise InvalidArgumentError(f"{data.dtype} is not of the size of {dtype.name}")
        return cls(Tensor.wrap(Tensor(data).buffer, dtype, data.shape))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        if memory_info is not None:
            device_type, device_id = memory_info.name, memory_info.device_id
        zeros = Tensor.zeros(dtype_of(element_type), shape)
        return cls(moved_to(context_of(device_type, device_id), zeros))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls(from_dlpack(data))

    def has_value(self) -> bool:
        return self._held is not None

    def is_tensor(self) -> bool:
        return isinstance(self._held, Tensor | np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return "seq(tensor" in self._type

    def data_type(self) -> str:
        return self._type

    def element_type(self) -> int:
        return STRING_NUMBER if self._type == _STRINGS else TYPE_NUMBERS[self._tensor().dtype]

    def shape(self) -> list[int]:
        return list((self._held if self.is_tensor() else self._tensor()).shape)

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * self._tensor().dtype.itemsize

    def device_name(self) -> str:
        return self._held.device.partition(":")[0] if isinstance(self._held, Tensor) else "cpu"

    def data_ptr(self) -> int:
        return self._tensor().buffer.native_handle

    def numpy(self) -> Any:
        """It shares host memory and copies a GPU's. Other types come as `run` gives them."""
        return self._held.numpy() if isinstance(self._held, Tensor) else self._held

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        _copy(self._tensor(), data._tensor() if isinstance(data, OrtValue) else Tensor(data))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._held, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise InvalidArgumentError(f"there are {len(src)} sources, but {len(dst)} destinations")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
