# Made from the extension by `make python-stubs`.

from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Generator,
    Iterable,
    Mapping,
    Sequence
)
import enum
import logging
import os
from typing import (
    Any,
    Generic,
    Self,
    SupportsIndex,
    TypeVar,
    overload
)

import numpy
import numpy.typing as npt

import headrace.errors
import headrace.onnxruntime
import headrace.typing


version: str

T = TypeVar("T", covariant=True)

class Future(Generic[T]):
    """A result that arrives later. Dropping it neither blocks nor cancels."""

    def done(self) -> bool: ...

    def wait(self) -> None:
        """Blocks until done. It does not raise the failure."""

    def wait_for(self, timeout: float) -> bool:
        """True if done within so many seconds."""

    def result(self, timeout: float | None = None) -> T:
        """Blocks, then gives the result or raises the failure."""

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """Blocks, then gives the failure or None."""

    def cancel(self) -> None:
        """
        Asks for the work to stop. Unless it is too late, it fails with CancelledError.
        """

    def add_done_callback(self, function: Callable[[Self], object]) -> None:
        """
        Calls the function with this future, on a host thread, once it is done.
        """

    def then(self, function: Callable[[T], object]) -> Future[Any]:
        """
        A future of function(result), run on a host thread. A failure skips it and passes on.
        """

    def __await__(self) -> Generator[Any, None, T]: ...

class StopToken:
    """Tells work that it is asked to stop."""

    def stop_requested(self) -> bool: ...

class StopSource:
    """Stops all work that was given its token."""

    def __init__(self) -> None: ...

    @property
    def token(self) -> StopToken: ...

    def request_stop(self) -> None: ...

class DType(enum.Enum):
    """The type of a tensor's elements."""

    boolean = 0

    i8 = 1

    i16 = 2

    i32 = 3

    i64 = 4

    u8 = 5

    u16 = 6

    u32 = 7

    u64 = 8

    f16 = 9

    bf16 = 10

    f32 = 11

    f64 = 12

    @property
    def itemsize(self) -> int: ...

    @property
    def numpy_dtype(self) -> numpy.dtype[Any]: ...

class Tensor:
    """
    Dense data on the host or a device. What reads its elements first waits for the run that writes it.
    """

    def __init__(self, data: headrace.typing.TensorLike) -> None:
        """
        Shares the memory of an array that is writeable and contiguous, and copies any other.
        """

    @staticmethod
    def zeros(dtype: headrace.typing.DTypeLike, shape: Sequence[int]) -> Tensor: ...

    @staticmethod
    def empty(stream: Stream, dtype: headrace.typing.DTypeLike, shape: Sequence[int]) -> Tensor:
        """Uninitialised memory on the stream's device."""

    @staticmethod
    def wrap(buffer: Buffer, dtype: headrace.typing.DTypeLike, shape: Sequence[int]) -> Tensor:
        """A tensor over the start of a buffer."""

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """If it depends on data, this waits for the run."""

    @property
    def buffer(self) -> Buffer: ...

    @property
    def device(self) -> str: ...

    def written(self) -> Event | None:
        """The end of the latest run that writes this tensor."""

    def ready(self) -> bool: ...

    def wait(self) -> None: ...

    def wait_for(self, timeout: float) -> bool: ...

    def clear_error(self) -> None: ...

    def to_host(self) -> Tensor: ...

    def numpy(self) -> npt.NDArray[Any]:
        """Waits, then gives host memory as it is, and a copy of a GPU's."""

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]: ...

    def __dlpack__(self, *, stream: int | None = None, max_version: tuple[int, int] | None = None, dl_device: tuple[int, int] | None = None, copy: bool | None = None) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __repr__(self) -> str: ...

def from_dlpack(source: headrace.typing.SupportsDLPack, stream: Stream | None = None) -> Tensor:
    """
    A tensor over another library's. On CUDA, that library's work is ordered before the stream, and before any run that is fed the tensor.
    """

class DeviceKind(enum.Enum):
    cpu = 0

    cuda = 1

    opencl = 2

    metal = 3

class PriorityRange:
    """Stream priorities. Lower is more urgent."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def least_urgent(self) -> int: ...

    @property
    def most_urgent(self) -> int: ...

class DeviceProperties:
    """What a device does not report is None."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def id(self) -> str: ...

    @property
    def kind(self) -> DeviceKind: ...

    @property
    def name(self) -> str: ...

    @property
    def vendor(self) -> str | None: ...

    @property
    def driver_version(self) -> str | None: ...

    @property
    def compute_capability(self) -> str | None: ...

    @property
    def instruction_set(self) -> str | None: ...

    @property
    def total_memory(self) -> int | None: ...

    @property
    def free_memory(self) -> int | None: ...

    @property
    def shared_memory_per_block(self) -> int | None: ...

    @property
    def l2_cache_size(self) -> int | None: ...

    @property
    def memory_bus_bits(self) -> int | None: ...

    @property
    def unified_memory(self) -> bool | None: ...

    @property
    def compute_units(self) -> int: ...

    @property
    def clock_mhz(self) -> int | None: ...

    @property
    def memory_clock_mhz(self) -> int | None: ...

    @property
    def warp_size(self) -> int | None: ...

    @property
    def max_threads_per_block(self) -> int | None: ...

    @property
    def max_block_size(self) -> list[int] | None: ...

    @property
    def max_grid_size(self) -> list[int] | None: ...

    @property
    def supported_types(self) -> list[DType]: ...

    @property
    def priority_range(self) -> PriorityRange: ...

class DriverStatus:
    """What a driver has found, or why nothing."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def kind(self) -> DeviceKind: ...

    @property
    def available(self) -> bool: ...

    @property
    def detail(self) -> str: ...

def devices() -> list[DeviceProperties]:
    """Every usable device, the CPU first."""

def drivers() -> list[DriverStatus]:
    """Each driver, working or not."""

class PoolStatistics:
    """Sizes are in bytes."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def bytes_in_use(self) -> int: ...

    @property
    def bytes_pending(self) -> int: ...

    @property
    def bytes_reserved(self) -> int: ...

    @property
    def peak_bytes_in_use(self) -> int: ...

    @property
    def peak_bytes_reserved(self) -> int: ...

    @property
    def largest_free_block(self) -> int: ...

    @property
    def pinned_bytes_reserved(self) -> int: ...

    @property
    def limit(self) -> int | None: ...

    @property
    def allocations(self) -> int: ...

    @property
    def hits(self) -> int: ...

class MemoryPool:
    """A context's stream-ordered pool."""

    def statistics(self) -> PoolStatistics: ...

    def trim(self, keep: int = 0) -> int:
        """Gives free memory back to the device, and returns how many bytes."""

    @property
    def release_threshold(self) -> int: ...

    @release_threshold.setter
    def release_threshold(self, arg: int, /) -> None: ...

    def allocate_pinned(self, size: int) -> Buffer:
        """Host memory that the device copies to and from at full speed."""

class ContextCounters:
    """Totals since the context was made."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def launches(self) -> int: ...

    @property
    def bytes_moved(self) -> int: ...

    @property
    def stream_time(self) -> float: ...

    @property
    def uptime(self) -> float: ...

class DefaultStream(enum.Enum):
    legacy = 0

    per_thread = 1

class ShutdownMode(enum.Enum):
    drain = 0

    cancel = 1

class Context:
    """A device's streams and memory pool."""

    def __init__(self, device: str = 'cpu', *, memory_limit: int = 0, threads: int = 0, cores: Sequence[int] = (), default_stream: DefaultStream = DefaultStream.legacy, release_threshold: int = 0, release_after: float | None = 2.0, watchdog: float | None = None, check_races: bool = False, allocation_wait: float | None = None) -> None:
        """The device is an id from devices(), or "auto"."""

    def __eq__(self, other: object | None) -> bool: ...

    def __hash__(self) -> int: ...

    @property
    def device(self) -> str: ...

    @property
    def properties(self) -> DeviceProperties: ...

    @property
    def priority_range(self) -> PriorityRange: ...

    @property
    def native_handle(self) -> int: ...

    @property
    def memory_pool(self) -> MemoryPool: ...

    def free_memory(self) -> int | None: ...

    def counters(self) -> ContextCounters: ...

    def create_stream(self, *, priority: int = 0, non_blocking: bool = False, name: str = '', max_pending: int = 0) -> Stream:
        """A lower priority is more urgent."""

    def adopt_stream(self, handle: int, *, name: str = '') -> Stream:
        """
        Queues work on a foreign CUstream or cl_command_queue, which must outlive that work.
        """

    def wrap_memory(self, address: int, size: int) -> Buffer:
        """
        A buffer over foreign memory of this device, which must outlive all work on it.
        """

    def legacy_stream(self) -> Stream: ...

    def per_thread_stream(self) -> Stream: ...

    def default_stream(self) -> Stream: ...

    def streams(self) -> list[Stream]: ...

    def synchronize(self) -> None:
        """
        Waits for the work so far, then raises the error of the first stream that has one.
        """

    def synchronize_for(self, timeout: float) -> bool:
        """As synchronize, but False if the time runs out first."""

    def describe_stalls(self) -> str: ...

    def races(self) -> list[str]: ...

    def shutdown(self, mode: ShutdownMode = ShutdownMode.drain) -> Future[None]:
        """Refuses later work. Done when none is left."""

    def __repr__(self) -> str: ...

def default_context() -> Context:
    """The process's own CPU context."""

def likely_device_kind() -> DeviceKind:
    """
    The kind of GPU that this machine seems set up for, found without starting CUDA.
    """

def objection_to_graphs(device: str) -> str:
    """Why the device cannot run graphs; empty if it can."""

def usable_gpus(kind: DeviceKind) -> list[str]:
    """The ids of the GPUs of this kind that can run graphs."""

class Buffer:
    """Bytes on a device. Queued work keeps them alive."""

    @property
    def size(self) -> int: ...

    @property
    def context(self) -> Context: ...

    @property
    def host_accessible(self) -> bool: ...

    @property
    def native_handle(self) -> int: ...

    @property
    def native_offset(self) -> int: ...

    def slice(self, offset: int, size: int) -> Buffer: ...

    def host_array(self, dtype: headrace.typing.DTypeLike = DType.u8) -> npt.NDArray[Any]:
        """An array over CPU or pinned memory. Use it in stream order."""

    def store_value(self, value: SupportsIndex, *, bits: int = 32) -> None:
        """Writes now, and checks the waits parked there."""

    def load_value(self, *, bits: int = 32) -> int:
        """Reads now, as unsigned."""

    def __repr__(self) -> str: ...

class Event:
    """One point in one stream. It carries that stream's error."""

    def __eq__(self, other: object | None) -> bool: ...

    def __hash__(self) -> int: ...

    def finished(self) -> bool: ...

    def exception(self) -> BaseException | None:
        """None while pending."""

    def synchronize(self) -> None: ...

    def synchronize_for(self, timeout: float) -> bool: ...

    def future(self) -> Future[None]: ...

    def elapsed_since(self, start: Event) -> float:
        """Device time, in seconds."""

    def __await__(self) -> Generator[Any, None, None]: ...

class Signal:
    """A rising counter, shared by the host and all devices."""

    def __init__(self, name: str = '') -> None: ...

    def __eq__(self, other: object | None) -> bool: ...

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str: ...

    @property
    def value(self) -> int: ...

    def signal(self, value: int) -> None: ...

    def wait(self, value: int) -> None: ...

    def wait_for(self, value: int, timeout: float) -> bool: ...

    def future(self, value: int) -> Future[None]: ...

class WaitCondition(enum.Enum):
    greater_equal = 0

    equal = 1

    bit_and = 2

    bit_nor = 3

class Stream:
    """
    A queue of work that runs in order. After a failure it skips later work until clear_error().
    """

    def __eq__(self, other: object | None) -> bool: ...

    def __hash__(self) -> int: ...

    @property
    def context(self) -> Context: ...

    @property
    def name(self) -> str: ...

    @property
    def priority(self) -> int: ...

    @property
    def non_blocking(self) -> bool: ...

    @property
    def native_handle(self) -> int: ...

    def allocate(self, size: int) -> Buffer:
        """So many bytes of uninitialised pool memory."""

    def copy(self, destination: Buffer, source: Buffer) -> None: ...

    def fill(self, buffer: Buffer, value: float | numpy.generic, dtype: headrace.typing.DTypeLike | None = None) -> None:
        """Repeats a number of the given type, or a scalar of NumPy's."""

    def upload(self, buffer: Buffer, data: headrace.typing.TensorLike | bytes) -> None:
        """The data may be changed once this returns."""

    def download(self, buffer: Buffer, dtype: headrace.typing.DTypeLike = DType.u8) -> Future[npt.NDArray[Any]]:
        """The buffer's contents at this point of the stream."""

    def enqueue(self, function: Callable[[], object], *, name: str = '', reads: Sequence[Buffer] = (), writes: Sequence[Buffer] = ()) -> None:
        """Calls it on a host thread, in order. What it raises fails the stream."""

    def callback(self, function: Callable[[BaseException | None], object]) -> None:
        """As enqueue, but it also runs after a failure, and gets that or None."""

    def record(self, *, timing: bool = True) -> Event: ...

    @overload
    def wait(self, event: Event) -> None: ...

    @overload
    def wait(self, signal: Signal, value: int) -> None: ...

    def signal(self, signal: Signal, value: int) -> None: ...

    def write_value(self, buffer: Buffer, value: SupportsIndex, *, bits: int = 32, no_barrier: bool = False) -> None: ...

    def wait_value(self, buffer: Buffer, value: SupportsIndex, condition: WaitCondition = WaitCondition.greater_equal, *, bits: int = 32, flush_remote_writes: bool = False) -> None: ...

    def finished(self) -> bool: ...

    def pending(self) -> int: ...

    def synchronize(self) -> None:
        """
        Waits for the work so far, then raises the stream's error if it has one.
        """

    def synchronize_for(self, timeout: float) -> bool:
        """As synchronize, but False if the time runs out first."""

    def when_room(self) -> Future[None]:
        """Done when the stream is below max_pending."""

    def exception(self) -> BaseException | None:
        """The stream's first error, or None."""

    def clear_error(self) -> None: ...

    def __repr__(self) -> str: ...

class ValueInfo:
    """An input or output. The shape is None if the rank is unknown."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def name(self) -> str: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int | str | None, ...] | None: ...

class Graph:
    """A tensor computation. The functions of headrace.ops add its nodes."""

    def __init__(self) -> None: ...

    def placeholder(self, name: str, dtype: headrace.typing.DTypeLike, shape: Sequence[int | str | None] | None = None) -> Value:
        """
        An input. A size is a number, a name or None; with no shape, any rank will do.
        """

    def constant(self, data: headrace.typing.TensorLike) -> Value:
        """A copy of the data."""

    def variable(self, name: str, initial: headrace.typing.TensorLike) -> Value:
        """State that lasts from run to run."""

    def assign(self, variable: Value, value: Value) -> Node:
        """
        As a target, gives the variable a new value at the end of a successful run.
        """

    def output(self, name: str, value: Value) -> None:
        """Adds a named output."""

    @property
    def inputs(self) -> list[ValueInfo]: ...

    @property
    def overridable_inputs(self) -> list[ValueInfo]:
        """A model's inputs that have an initializer. A run may feed them."""

    @property
    def variables(self) -> list[Value]: ...

    @property
    def outputs(self) -> list[ValueInfo]: ...

    def value(self, name: str) -> Value: ...

    def read_variable(self, variable: Value) -> Tensor:
        """
        A copy of its value after the runs submitted so far. It returns at once.
        """

    def write_variable(self, variable: Value, data: headrace.typing.TensorLike) -> None:
        """Gives it a copy of the data, for runs submitted from now on."""

    def compile(self, context: Context, targets: Sequence[Value | str] | None = None, operations: Sequence[Node] = (), *, optimize: bool = True, plan_cache_size: int = 256, precision: Precision = Precision.full, replay: bool = True, tune: bool = True) -> Executable:
        """
        Compiles for the targets and operations, or with neither for the named outputs.
        """

    @overload
    def run_async(self, stream: Stream, feeds: headrace.typing.Feeds, targets: Sequence[Value | str], operations: Sequence[Node] = (), descriptor: RunDescriptor | None = None, *, name: str = '') -> Run: ...

    @overload
    def run_async(self, feeds: headrace.typing.Feeds, targets: Sequence[Value | str], operations: Sequence[Node] = (), descriptor: RunDescriptor | None = None, *, name: str = '') -> Run:
        """Queues a run of what the targets and operations need."""

    @overload
    def run_async_into(self, stream: Stream, feeds: headrace.typing.Feeds, results: headrace.typing.Feeds, operations: Sequence[Node] = (), descriptor: RunDescriptor | None = None, *, name: str = '') -> Run: ...

    @overload
    def run_async_into(self, feeds: headrace.typing.Feeds, results: headrace.typing.Feeds, operations: Sequence[Node] = (), descriptor: RunDescriptor | None = None, *, name: str = '') -> Run:
        """The targets are the keys of the results to fill."""

    @overload
    def run(self, stream: Stream, feeds: headrace.typing.Feeds, targets: Sequence[Value | str], operations: Sequence[Node] = (), descriptor: RunDescriptor | None = None, *, name: str = '') -> headrace.typing.Results[npt.NDArray[Any]]: ...

    @overload
    def run(self, feeds: headrace.typing.Feeds, targets: Sequence[Value | str], operations: Sequence[Node] = (), descriptor: RunDescriptor | None = None, *, name: str = '') -> headrace.typing.Results[npt.NDArray[Any]]:
        """Blocks until the run ends."""

class Value:
    """A symbolic tensor: what a node gives when it runs."""

    def __eq__(self, other: object | None) -> bool: ...

    def __hash__(self) -> int: ...

    @property
    def graph(self) -> Graph: ...

    @property
    def name(self) -> str: ...

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int | str | None, ...] | None:
        """None if even the rank is unknown before the run."""

    def named(self, name: str) -> Value:
        """Names the value and its node, and returns it."""

    def __repr__(self) -> str: ...

    def __add__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __radd__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __sub__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rsub__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __mul__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rmul__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __truediv__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rtruediv__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __mod__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rmod__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __pow__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rpow__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __and__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rand__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __or__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __ror__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __xor__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rxor__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __lshift__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rlshift__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rshift__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __rrshift__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __lt__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __le__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __gt__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __ge__(self, arg: headrace.typing.Operand, /) -> Value: ...

    def __matmul__(self, arg: Value, /) -> Value: ...

    def __neg__(self) -> Value: ...

    def __abs__(self) -> Value: ...

    def __invert__(self) -> Value: ...

    def __bool__(self) -> bool: ...

    __array_ufunc__: None = None

class Node:
    """An assignment, which runs only when it is a target."""

    @property
    def name(self) -> str: ...

class ModelMetadata:
    """What a model's maker has written about it."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def producer_name(self) -> str: ...

    @property
    def producer_version(self) -> str: ...

    @property
    def domain(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def graph_name(self) -> str: ...

    @property
    def graph_description(self) -> str: ...

    @property
    def version(self) -> int | None: ...

    @property
    def properties(self) -> dict[str, str]: ...

class OnnxPort:
    """An input or output of any of ONNX's types."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def name(self) -> str: ...

    @property
    def shape(self) -> tuple[int | str | None, ...] | None: ...

    @property
    def type(self) -> str: ...

class ModelInfo:
    """What a model declares, and all that keeps it from loading."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def producer(self) -> str: ...

    @property
    def opset(self) -> int: ...

    @property
    def opsets(self) -> dict[str, int]: ...

    @property
    def inputs(self) -> list[ValueInfo]: ...

    @property
    def outputs(self) -> list[ValueInfo]: ...

    @property
    def operators(self) -> dict[str, int]: ...

    @property
    def weight_bytes(self) -> int: ...

    @property
    def unsupported(self) -> list[str]: ...

    @property
    def metadata(self) -> ModelMetadata: ...

    @property
    def external_files(self) -> list[str]: ...

    @property
    def input_ports(self) -> list[OnnxPort]: ...

    @property
    def output_ports(self) -> list[OnnxPort]: ...

def load_onnx(model: str | os.PathLike[str] | bytes | bytearray | memoryview, *, threads: int = 0, variables: bool | Collection[str] | Callable[[ValueInfo], bool] = False) -> Graph:
    """
    Reads an ONNX model from a path, with its external data, or from its bytes. The weights that become variables are none, all, those named, or those that a function accepts.
    """

def inspect_onnx(path: str | os.PathLike[str]) -> ModelInfo:
    """Describes a model, also one that cannot be run."""

def onnx_operators() -> list[str]:
    """The ONNX operators that can be loaded."""

class Precision(enum.Enum):
    """The arithmetic that f32 products may use."""

    full = 0

    tf32 = 1

    f16 = 2

    bf16 = 3

    int8 = 4

class RunDescriptor:
    """
    How a run is ordered, watched and stopped. Handlers run on a host thread, and the timeout counts from each submission.
    """

    def __init__(self, *, on_scheduled: Callable[[headrace.typing.Results[Tensor], BaseException | None], object] | None = None, on_completed: Callable[[headrace.typing.Results[Tensor], BaseException | None], object] | None = None, timeout: float | None = None, stop_token: StopToken | None = None, waits: Sequence[tuple[Signal, int]] = (), signals: Sequence[tuple[Signal, int]] = (), name: str = '') -> None: ...

class Run(Future[headrace.typing.Results[npt.NDArray[Any]]]):
    """A submitted run: a future of its results, as NumPy arrays by name."""

    @property
    def tensors(self) -> headrace.typing.Results[Tensor]:
        """
        The results at once and on their device, to feed later runs with no wait.
        """

    @property
    def event(self) -> Event:
        """The end of the run in its stream."""

class Launch:
    """One kernel of a plan."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def kernel(self) -> str: ...

    @property
    def node(self) -> str: ...

    @property
    def flops(self) -> float: ...

    @property
    def falls_back(self) -> bool: ...

    @property
    def fused(self) -> str: ...

    @property
    def unfused(self) -> list[str]: ...

    @property
    def choice(self) -> str: ...

class PlanSummary:
    """What a run with given input shapes does."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def launches(self) -> list[Launch]: ...

    @property
    def arena_bytes(self) -> int: ...

    @property
    def constant_bytes(self) -> int: ...

    @property
    def complete(self) -> bool: ...

class Executable:
    """A graph compiled for fixed targets. Runs may overlap."""

    @property
    def context(self) -> Context: ...

    @property
    def inputs(self) -> list[ValueInfo]: ...

    @property
    def outputs(self) -> list[ValueInfo]: ...

    def cached_plans(self) -> int: ...

    def prepare(self, shapes: Mapping[Any, Sequence[int]] | None = None) -> PlanSummary:
        """
        Plans for these shapes of the inputs now, so that the first such run need not.
        """

    @overload
    def run_async(self, stream: Stream, feeds: headrace.typing.Feeds, descriptor: RunDescriptor | None = None, *, name: str = '') -> Run: ...

    @overload
    def run_async(self, feeds: headrace.typing.Feeds, descriptor: RunDescriptor | None = None, *, name: str = '') -> Run:
        """Queues a run. Feeds are not copied, so leave them until it ends."""

    @overload
    def run_async_into(self, stream: Stream, feeds: headrace.typing.Feeds, results: headrace.typing.Feeds, descriptor: RunDescriptor | None = None, *, name: str = '') -> Run: ...

    @overload
    def run_async_into(self, feeds: headrace.typing.Feeds, results: headrace.typing.Feeds, descriptor: RunDescriptor | None = None, *, name: str = '') -> Run:
        """Queues a run that fills the given results."""

    @overload
    def run(self, stream: Stream, feeds: headrace.typing.Feeds, descriptor: RunDescriptor | None = None, *, name: str = '') -> headrace.typing.Results[npt.NDArray[Any]]: ...

    @overload
    def run(self, feeds: headrace.typing.Feeds, descriptor: RunDescriptor | None = None, *, name: str = '') -> headrace.typing.Results[npt.NDArray[Any]]:
        """Blocks until the run ends."""

class GroupMemberStatistics:
    """The runs of one device of a group."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def completed(self) -> int: ...

    @property
    def rows(self) -> int: ...

    @property
    def failed(self) -> int: ...

    @property
    def rerouted(self) -> int: ...

    @property
    def running(self) -> int: ...

    @property
    def lost(self) -> bool: ...

class DeviceGroupStatistics:
    """Totals since the group was made."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def devices(self) -> list[GroupMemberStatistics]: ...

    @property
    def pending(self) -> int: ...

class DeviceGroup:
    """One model on several devices, which share its requests."""

    def __init__(self, graph: Graph, contexts: Sequence[Context], *, name: str = 'group', max_pending: int = 1024, priority: int = 0, optimize: bool = True, plan_cache_size: int = 256, precision: Precision = Precision.full, replay: bool = True, tune: bool = True) -> None: ...

    @property
    def contexts(self) -> list[Context]: ...

    @property
    def replicas(self) -> list[Executable]: ...

    def when_room(self) -> Future[None]:
        """Done when the group is below max_pending."""

    def statistics(self) -> DeviceGroupStatistics: ...

    def run_async(self, feeds: headrace.typing.Feeds, *, timeout: float | None = None, stop_token: StopToken | None = None, name: str = '') -> Future[headrace.typing.Results[npt.NDArray[Any]]]:
        """Queues a request for the device that should finish it first."""

    def run_split_async(self, feeds: headrace.typing.Feeds, *, timeout: float | None = None, stop_token: StopToken | None = None, name: str = '') -> Future[headrace.typing.Results[npt.NDArray[Any]]]:
        """Shares out the rows of a batch, and joins the results."""

    def run(self, feeds: headrace.typing.Feeds, *, timeout: float | None = None, stop_token: StopToken | None = None, name: str = '') -> headrace.typing.Results[npt.NDArray[Any]]:
        """Blocks until the request ends."""

    def run_split(self, feeds: headrace.typing.Feeds, *, timeout: float | None = None, stop_token: StopToken | None = None, name: str = '') -> headrace.typing.Results[npt.NDArray[Any]]:
        """Blocks until all the rows have ended."""

class Generation:
    """Token ids as they are generated, for `for` and `async for`."""

    def next(self) -> Future[int | None]:
        """The next token, or None after the last."""

    def cancel(self) -> None:
        """
        Stops it, and takes the tokens that were not read out of the sequence again.
        """

    def __iter__(self) -> Self: ...

    def __aiter__(self) -> Self: ...

    def __next__(self) -> int: ...

    def __anext__(self) -> Awaitable[int]: ...

class TokenSequence:
    """A list of tokens, with its KV cache. Calls are work in its stream."""

    @property
    def stream(self) -> Stream: ...

    def __len__(self) -> int:
        """
        How many tokens it has once its queued work is done. Of a generation, those so far.
        """

    def append(self, tokens: Iterable[SupportsIndex], *, timeout: float | None = None) -> Future[None]:
        """Adds the tokens, and runs the model over them."""

    def generate(self, max_tokens: int | None = None, *, temperature: float = 0.0, top_k: int = 0, top_p: float = 1.0, min_p: float = 0.0, repetition_penalty: float = 1.0, seed: SupportsIndex | None = None, stop_tokens: Iterable[SupportsIndex] | None = None, timeout: float | None = None) -> Generation:
        """
        Samples tokens and appends them. By default greedily, up to the model's end token.
        """

    def rewind(self, length: int) -> Future[None]:
        """Keeps the first `length` tokens."""

    def tokens(self) -> Future[list[int]]: ...

    def logits(self) -> Future[npt.NDArray[Any]]:
        """The model's scores for the token after the last."""

    def copy(self, stream: Stream | None = None) -> TokenSequence:
        """
        Another sequence with these tokens, which shares the cache until either adds to it.
        """

class LanguageModel:
    """A decoder, compiled to generate tokens."""

    @property
    def context(self) -> Context: ...

    @property
    def context_length(self) -> int: ...

    @property
    def vocabulary_size(self) -> int: ...

    @property
    def end_tokens(self) -> list[int]: ...

    def cached_plans(self) -> int: ...

    @property
    def cache_bytes_per_token(self) -> int: ...

    def create_sequence(self, stream: Stream | None = None) -> TokenSequence:
        """An empty sequence, by default in a new non-blocking stream."""

def load_language_model(path: str | os.PathLike[str], context: Context | None = None, *, cache_type: headrace.typing.DTypeLike = DType.f32, precision: Precision = Precision.full, context_length: int = 0, step_tokens: int = 0) -> LanguageModel:
    """
    Reads a folder from ONNX Runtime GenAI's builder or from Optimum, or one .onnx file in it.
    """

class OnnxNode:
    """A node of a model, for an operator of the application's."""

    @property
    def graph(self) -> Graph: ...

    @property
    def name(self) -> str: ...

    @property
    def inputs(self) -> list[Value | None]:
        """With None for one that is left out."""

    @property
    def attributes(self) -> dict[str, Any]: ...

    @property
    def outputs(self) -> int:
        """How many it must give."""

    @property
    def opset(self) -> int:
        """The version of its domain, or 0 if the model names none."""

def register_onnx_operator(domain: str, op: str, function: Callable[[OnnxNode], Sequence[Value]] | None) -> None:
    """
    Lets models that are loaded from now on use the operator, whose outputs function(node) builds. None removes it again.
    """

def gradients(loss: Value, values: Sequence[Value]) -> list[Value]:
    """Adds nodes for the gradient of the loss by each value."""

def sgd(variables: Sequence[Value], gradients: Sequence[Value], learning_rate: headrace.typing.Operand, *, momentum: float = 0.0, nesterov: bool = False, weight_decay: float = 0.0, name: str = 'sgd') -> list[Node]:
    """The assignments of one step, to be the operations of a run."""

def adam(variables: Sequence[Value], gradients: Sequence[Value], learning_rate: headrace.typing.Operand, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, weight_decay: float = 0.0, name: str = 'adam') -> list[Node]:
    """The same for Adam. Its weight decay is that of AdamW."""

def save_variables(graph: Graph, path: str | os.PathLike[str], variables: Sequence[Value] = (), timeout: float | None = None) -> None:
    """
    Writes them, by default all, to an .npz file that appears whole or not at all.
    """

def load_variables(graph: Graph, path: str | os.PathLike[str], variables: Sequence[Value] = ()) -> None:
    """
    Reads them, by default all. If one is missing or does not fit, none changes.
    """

class Session:
    """The inner part of InferenceSession, and not for other use."""

    def __init__(self, model: str | os.PathLike[str] | bytes | bytearray | memoryview, context: Context, *, optimize: bool, precision: Precision, stream: Stream | None, named_sizes: Mapping[str, int], denoted_sizes: Mapping[str, int], weights: Mapping[str, Tensor]) -> None: ...

    @property
    def info(self) -> ModelInfo: ...

    @property
    def overridable_inputs(self) -> list[ValueInfo]: ...

    @property
    def executable(self) -> Executable: ...

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: headrace.onnxruntime.RunOptions | None) -> list[Any]:
        """
        Runs the model, and gives the outputs of those names; for None, all of them.
        """

    def run_into(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], targets: Mapping[str, Any], run_options: headrace.onnxruntime.RunOptions | None) -> list[Any]:
        """
        As run, but it fills the targets, and gives a Tensor where run gives an array.
        """

    def submit(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: headrace.onnxruntime.RunOptions | None) -> Future[list[Any]]:
        """As run, but gives a future at once."""

def restart_entropy(seed: int) -> None:
    """The inner part of onnxruntime.set_seed, and not for other use."""

def set_logger(logger: logging.Logger | None) -> None:
    """Sends the library's messages there. There is none at first."""

class FindingKind(enum.Enum):
    idle_device = 0

    launch_bound = 1

    transfer_bound = 2

    low_bandwidth = 3

    synchronization = 4

    imbalance = 5

    poor_workgroup_size = 6

    memory_pressure = 7

    missed_deadline = 8

    failure = 9

    under_roofline = 10

    fallback = 11

class Severity(enum.Enum):
    info = 0

    warning = 1

    critical = 2

class Evidence:
    """The name ends in its unit."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def name(self) -> str: ...

    @property
    def value(self) -> float: ...

class Finding:
    """Mending this alone saves at most `saving` seconds."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def kind(self) -> FindingKind: ...

    @property
    def severity(self) -> Severity: ...

    @property
    def device(self) -> str: ...

    @property
    def message(self) -> str: ...

    @property
    def advice(self) -> str: ...

    @property
    def evidence(self) -> list[Evidence]: ...

    @property
    def saving(self) -> float: ...

    @property
    def gain(self) -> float: ...

class TimePercentiles:
    """All are zero where nothing was measured."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def p50(self) -> float: ...

    @property
    def p95(self) -> float: ...

    @property
    def p99(self) -> float: ...

    @property
    def max(self) -> float: ...

class TypeReport:
    """The finished work of one type on one device."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def type(self) -> str: ...

    @property
    def count(self) -> int: ...

    @property
    def total(self) -> float: ...

    @property
    def latency(self) -> TimePercentiles: ...

class DeviceReport:
    """What one device did in the window."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def device(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def utilization(self) -> float: ...

    @property
    def observed(self) -> float: ...

    @property
    def busy(self) -> float: ...

    @property
    def waiting(self) -> float: ...

    @property
    def operations(self) -> int: ...

    @property
    def running(self) -> int: ...

    @property
    def failed(self) -> int: ...

    @property
    def queue_wait(self) -> TimePercentiles: ...

    @property
    def types(self) -> list[TypeReport]: ...

    @property
    def transfer_share(self) -> float: ...

    @property
    def gigabytes_per_second(self) -> float: ...

    @property
    def gigaflops(self) -> float: ...

    @property
    def peak_gigabytes_per_second(self) -> float | None: ...

    @property
    def peak_gigaflops(self) -> float | None: ...

    @property
    def pool(self) -> PoolStatistics: ...

    @property
    def peak_bytes_in_use(self) -> int: ...

    @property
    def temperature_celsius(self) -> float | None: ...

    @property
    def power_watts(self) -> float | None: ...

    @property
    def peaks_contended(self) -> bool: ...

class OperatorReport:
    """The finished work of one name on one device."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def device(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> str: ...

    @property
    def kernel(self) -> str: ...

    @property
    def count(self) -> int: ...

    @property
    def total(self) -> float: ...

    @property
    def max(self) -> float: ...

    @property
    def flops(self) -> float: ...

    @property
    def bytes(self) -> float: ...

    @property
    def share(self) -> float: ...

class CriticalPathPart:
    """The path's work of one name."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def device(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def count(self) -> int: ...

    @property
    def total(self) -> float: ...

class CriticalPath:
    """The chain of work that decided when the last ended."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def duration(self) -> float: ...

    @property
    def busy(self) -> float: ...

    @property
    def operations(self) -> int: ...

    @property
    def parts(self) -> list[CriticalPathPart]: ...

class RunCounts:
    """How runs ended. Each run is in one count."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def succeeded(self) -> int: ...

    @property
    def failed(self) -> int: ...

    @property
    def cancelled(self) -> int: ...

    @property
    def missed_deadline(self) -> int: ...

    def total(self) -> int: ...

class RunReport:
    """The runs of one stream, or of one name, on one device."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def device(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def counts(self) -> RunCounts: ...

    @property
    def latency(self) -> TimePercentiles: ...

class DelayCause(enum.Enum):
    """What a run's time went to."""

    own_work = 0

    earlier_work = 1

    wait = 2

    other_streams = 3

    submission = 4

    memory = 5

    unrecorded = 6

class MissedDeadline:
    """A late run, and what took most of its time."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def device(self) -> str: ...

    @property
    def stream(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def allowed(self) -> float: ...

    @property
    def latency(self) -> float: ...

    @property
    def cause(self) -> DelayCause: ...

    @property
    def delay(self) -> float: ...

    @property
    def behind(self) -> str: ...

    @property
    def behind_stream(self) -> str: ...

class ReportFormat(enum.Enum):
    text = 0

    json = 1

    chrome_trace = 2

    prometheus = 3

    html = 4

class DevicePeriods:
    """Starts and ends, as time.monotonic() has them on Linux."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def observed(self) -> list[tuple[float, float]]: ...

    @property
    def busy(self) -> list[tuple[float, float]]: ...

class PerformanceReport:
    """What a monitor has found in a window of time."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def window(self) -> float: ...

    @property
    def active(self) -> float: ...

    @property
    def events(self) -> int: ...

    @property
    def dropped_events(self) -> int: ...

    @property
    def verdict(self) -> str: ...

    @property
    def findings(self) -> list[Finding]: ...

    @property
    def devices(self) -> list[DeviceReport]: ...

    @property
    def operators(self) -> list[OperatorReport]: ...

    @property
    def balance(self) -> float: ...

    @property
    def scaling_efficiency(self) -> float: ...

    @property
    def waiting_on_each_other(self) -> float: ...

    @property
    def critical_path(self) -> CriticalPath: ...

    @property
    def runs(self) -> RunReport: ...

    @property
    def runs_by_stream(self) -> list[RunReport]: ...

    @property
    def runs_by_name(self) -> list[RunReport]: ...

    @property
    def missed_deadlines(self) -> list[MissedDeadline]: ...

    @property
    def lifetime_runs(self) -> RunCounts: ...

    def format(self, format: ReportFormat) -> str: ...

    def periods(self, device: int) -> DevicePeriods:
        """Of the one of the devices at that place."""

    def summary(self) -> str: ...

    def save(self, path: str | os.PathLike[str], format: ReportFormat) -> None: ...

class OperationHandle:
    """A span. It ends with end(), or with its with block."""

    def end(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *args: object) -> None: ...

class Monitor:
    """Records what devices do, and says where the time went."""

    def __init__(self, *, max_events: int = 100000, analysis_interval: float = 1.0, on_report: Callable[[PerformanceReport], object] | None = None, calibrate: bool = True) -> None: ...

    def add_device(self, context: Context) -> None:
        """Records all work of the context that starts from now on."""

    def start_operation(self, name: str, context: Context, *, type: str = '', memory_bytes: int = 0, workgroup_size: Sequence[int] = (), buffer_sizes: Sequence[int] = (), metadata: Mapping[str, str] | None = None, stream: Stream | None = None, flops: float = 0.0) -> OperationHandle: ...

    def analyze(self, window: float | None = None) -> PerformanceReport:
        """The latest so many seconds, or all that is recorded."""

    def should_analyze(self) -> bool: ...

    @property
    def enabled(self) -> bool: ...

    @enabled.setter
    def enabled(self, arg: bool, /) -> None: ...

class StreamPoolStatistics:
    """The streams that are lent to operations."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def in_use(self) -> int: ...

    @property
    def idle(self) -> int: ...

    @property
    def created(self) -> int: ...

    @property
    def reused(self) -> int: ...

class StreamPool:
    """Lends non-blocking streams of one context."""

    def acquire(self, priority: int = 0) -> Stream: ...

    def release(self, stream: Stream) -> None: ...

    def statistics(self) -> StreamPoolStatistics: ...

class EventStatistics:
    """The events and timings of an EventManager."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def created(self) -> int: ...

    @property
    def pending(self) -> int: ...

    @property
    def timings(self) -> int: ...

    @property
    def total_time(self) -> float: ...

    @property
    def longest_time(self) -> float: ...

class NamedEvent:
    """An event of an EventManager."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def name(self) -> str: ...

    @property
    def event(self) -> Event: ...

class EventManager:
    """Names events and times work with them."""

    def create(self, stream: Stream, name: str = '') -> Event: ...

    def statistics(self) -> EventStatistics: ...

    def time(self, stream: Stream, submit: Callable[[], object]) -> Future[float]:
        """Calls submit now, and gives the device time of what it queues."""

    def list(self) -> list[NamedEvent]:
        """The events that have not finished, oldest first."""

class BreakerState(enum.Enum):
    closed = 0

    open = 1

    half_open = 2

class ErrorStatistics:
    """Failed attempts, and the circuit breaker."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def total(self) -> int: ...

    @property
    def breaker_openings(self) -> int: ...

    @property
    def refusals(self) -> int: ...

    @property
    def breaker(self) -> BreakerState: ...

    @property
    def by_code(self) -> dict[headrace.errors.ErrorCode, int]: ...

class ErrorHandler:
    """Counts failures and keeps the circuit breaker."""

    def breaker_state(self) -> BreakerState: ...

    def reset_breaker(self) -> None: ...

    def statistics(self) -> ErrorStatistics: ...

class ResourceTotals:
    """Tracked resources."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def count(self) -> int: ...

    @property
    def bytes(self) -> int: ...

class ExecutionStatistics:
    """Operations now, and over the context's lifetime."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def waiting(self) -> int: ...

    @property
    def queued(self) -> int: ...

    @property
    def running(self) -> int: ...

    @property
    def awaiting(self) -> int: ...

    @property
    def submitted(self) -> int: ...

    @property
    def succeeded(self) -> int: ...

    @property
    def failed(self) -> int: ...

    @property
    def cancelled(self) -> int: ...

    @property
    def timed_out(self) -> int: ...

    @property
    def retries(self) -> int: ...

    @property
    def fallbacks(self) -> int: ...

    @property
    def success_rate(self) -> float: ...

    @property
    def queue_time(self) -> TimePercentiles: ...

    @property
    def run_time(self) -> TimePercentiles: ...

    @property
    def resources(self) -> dict[str, ResourceTotals]: ...

    @property
    def resources_ever(self) -> ResourceTotals: ...

    @property
    def uptime(self) -> float: ...

    @property
    def streams(self) -> StreamPoolStatistics: ...

    @property
    def events(self) -> EventStatistics: ...

    @property
    def errors(self) -> ErrorStatistics: ...

class ComponentHealth:
    """A healthy one may have issues too, as advice."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def healthy(self) -> bool: ...

    @property
    def issues(self) -> list[str]: ...

class HealthReport:
    """The outcome of check_health."""

    def __repr__(self) -> str: ...

    def to_dict(self) -> dict[str, Any]: ...

    @property
    def healthy(self) -> bool: ...

    @property
    def components(self) -> dict[str, ComponentHealth]: ...

    @property
    def issues(self) -> list[str]: ...

    @property
    def stalls(self) -> str: ...

    @property
    def round_trip(self) -> float: ...

class OperationInfo:
    """The stream is lent for this attempt, which ends when it has drained."""

    @property
    def id(self) -> str: ...

    @property
    def attempt(self) -> int: ...

    @property
    def stream(self) -> Stream: ...

    @property
    def stop_token(self) -> StopToken: ...

class ExecutionContext:
    """
    Runs named operations, with dependencies, retries and tracked resources. Leaving a with block shuts it down and waits.
    """

    def __init__(self, context: Context, *, logger: logging.Logger | None = None, concurrency: int = 0, history: int = 10000, backoff: float = 0.01, max_backoff: float = 5.0, jitter: float = 0.25, breaker_threshold: int = 5, breaker_cooldown: float = 10.0, fallback: Context | None = None, max_pending_edges: int = 100000, health_timeout: float | None = 5.0, stuck_after: float | None = 30.0, unused_after: float | None = 300.0) -> None: ...

    def execute(self, id: str, function: Callable[[OperationInfo], object], *, depends_on: Sequence[str | Future[Any]] = (), priority: int = 0, timeout: float | None = None, retries: int = 0, stop_token: StopToken | None = None) -> Future[Any]:
        """
        Calls the function on a host thread. A Future that it returns is awaited.
        """

    def add_dependency(self, dependent: str, dependency: str) -> None: ...

    def pause(self, stop_token: StopToken | None = None) -> Future[None]:
        """Refuses new operations. Done when nothing runs."""

    def resume(self) -> None: ...

    def is_paused(self) -> bool: ...

    def track_resource(self, id: str, resource: object, type: str, size: int, deleter: Callable[[Any], object] | None = None) -> None:
        """
        Keeps any object, of that size in bytes. The deleter is called with it.
        """

    def use_resource(self, id: str) -> Any: ...

    def untrack_resource(self, id: str, release: bool = True) -> Future[None]:
        """The deleter runs once the operations so far have ended."""

    def check_health(self, stop_token: StopToken | None = None) -> Future[HealthReport]: ...

    def describe_stalls(self) -> str: ...

    def statistics(self) -> ExecutionStatistics: ...

    @property
    def context(self) -> Context: ...

    @property
    def stream_pool(self) -> StreamPool: ...

    @property
    def event_manager(self) -> EventManager: ...

    @property
    def error_handler(self) -> ErrorHandler: ...

    def is_apple_silicon(self) -> bool: ...

    def shutdown(self) -> Future[None]:
        """
        Refuses new operations. Done when the rest have ended and the resources are released.
        """

    def __enter__(self) -> Self: ...

    def __exit__(self, *args: object) -> None: ...
