"""The words in which the sweep's cases are declared.

A module named `cases_*.py` in this folder has a function `cases()` that yields them:

    yield node("Softmax", "of a vocabulary", uniform(16, 128_000), axis=1)
    yield node("com.microsoft.BiasGelu", "", uniform(512, 3072), constant(uniform(3072)))
    yield whole_model("Loop of 1,000 steps", ["Loop"], build_the_loop)

No array exists until its case runs.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

Array: TypeAlias = NDArray[Any]
Random: TypeAlias = np.random.Generator
Feeds: TypeAlias = dict[str, Any]
Builder: TypeAlias = Callable[[Random], tuple[onnx.ModelProto, Feeds]]


def element_types(names: str) -> list[np.dtype[Any]]:
    return [np.dtype(name) for name in names.split()]


boolean, f16, f32, f64 = element_types("bool float16 float32 float64")
i8, i16, i32, i64 = element_types("int8 int16 int32 int64")
u8, u16, u32, u64 = element_types("uint8 uint16 uint32 uint64")

# A transformer's hidden states, and a feature map of a convolutional network. Each is 4 MiB of f32.
HIDDEN = (8, 128, 1024)
FEATURES = (1, 64, 128, 128)
USUAL_OPSETS = {"": 21, "ai.onnx.ml": 3}
# A tolerance for results that need only agree in shape and type, such as random numbers.
ANY_VALUES = float("inf")


@dataclass(frozen=True)
class Operand:
    make: Callable[[Random], Array]
    is_constant: bool = False


@dataclass(frozen=True)
class Case:
    label: str
    operators: tuple[str, ...]  # Those that it covers, as `headrace.onnx_operators()` names them.
    build: Builder
    tolerance: float | None = None  # The relative L2 error allowed, if not the usual for its type.


def uniform(*shape: int, dtype: DTypeLike = f32, low: float = -2, high: float = 2) -> Operand:
    return Operand(lambda random: np.asarray(random.uniform(low, high, shape), dtype))


def positive(*shape: int, dtype: DTypeLike = f32) -> Operand:
    return uniform(*shape, dtype=dtype, low=0.1, high=4)


def integers(*shape: int, dtype: DTypeLike = i64, low: int = 0, high: int = 100) -> Operand:
    """Whole numbers of any type, below `high`."""
    return Operand(lambda random: np.asarray(random.integers(low, high, shape), dtype))


def flags(*shape: int, share: float = 0.5) -> Operand:
    return Operand(lambda random: np.asarray(random.random(shape) < share))


def constant(operand: Operand) -> Operand:
    """The same values as an initializer. Other operands are fed."""
    return replace(operand, is_constant=True)


def weights(*shape: int, dtype: DTypeLike = f32) -> Operand:
    return constant(uniform(*shape, dtype=dtype, low=-0.1, high=0.1))


def fed(values: ArrayLike, dtype: DTypeLike = i64) -> Operand:
    return Operand(lambda _: np.array(values, dtype))


def literal(values: ArrayLike, dtype: DTypeLike = i64) -> Operand:
    return constant(fed(values, dtype))


def type_code(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def describe(name: str, array: Array) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, type_code(array.dtype), array.shape)


def assemble(
    nodes: Sequence[onnx.NodeProto],
    operands: dict[str, Operand],
    outputs: Iterable[str],
    random: Random,
    opsets: dict[str, int] | None = None,
) -> tuple[onnx.ModelProto, Feeds]:
    """A model of those nodes, and its feeds. A domain that `opsets` lacks has its usual version."""
    arrays = {name: operand.make(random) for name, operand in operands.items()}
    feeds = {name: array for name, array in arrays.items() if not operands[name].is_constant}
    graph = helper.make_graph(
        nodes,
        "case",
        [describe(name, array) for name, array in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(arrays[name], name) for name in arrays if name not in feeds],
    )
    domains = {"", *(each.domain for each in nodes)}
    versions = {domain: USUAL_OPSETS.get(domain, 1) for domain in domains} | (opsets or {})
    imports = [helper.make_opsetid(*each) for each in versions.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def node(
    operator: str,
    detail: str,
    /,
    *operands: Operand | None,
    outputs: int = 1,
    opset: int | None = None,
    tolerance: float | None = None,
    **attributes: Any,
) -> Case:
    """A model of one node. `opset` is that of the operator's domain, and None omits an input."""
    domain, _, name = operator.rpartition(".")

    def build(random: Random) -> tuple[onnx.ModelProto, Feeds]:
        inputs = [f"in{place}" if each else "" for place, each in enumerate(operands)]
        results = [f"out{place}" for place in range(outputs)]
        only = helper.make_node(name, inputs, results, domain=domain, **attributes)
        named = {key: each for key, each in zip(inputs, operands, strict=True) if each}
        return assemble([only], named, results, random, {domain: opset} if opset else None)

    return Case(f"{operator} {detail}".strip(), (operator,), build, tolerance)


def whole_model(
    label: str, operators: Iterable[str], build: Builder, tolerance: float | None = None
) -> Case:
    """For what is not one node. `assemble` helps to write `build`."""
    return Case(label, tuple(operators), build, tolerance)
