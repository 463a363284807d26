"""Element types, by ONNX's names and numbers."""

import operator
from typing import Any

import numpy as np

from headrace._core import DType
from headrace.errors import UnsupportedError

_TABLE = [
    (DType.f32, "float", 1),
    (DType.u8, "uint8", 2),
    (DType.i8, "int8", 3),
    (DType.u16, "uint16", 4),
    (DType.i16, "int16", 5),
    (DType.i32, "int32", 6),
    (DType.i64, "int64", 7),
    (DType.boolean, "bool", 9),
    (DType.f16, "float16", 10),
    (DType.f64, "double", 11),
    (DType.u32, "uint32", 12),
    (DType.u64, "uint64", 13),
    (DType.bf16, "bfloat16", 16),
]
STRING_NUMBER = 8
TYPE_NAMES = {dtype: f"tensor({name})" for dtype, name, _ in _TABLE}
TYPE_NUMBERS = {dtype: number for dtype, _, number in _TABLE}


def dtype_of(element_type: Any) -> DType:
    """From a type of NumPy's, or one of `onnx.TensorProto`'s numbers."""
    if isinstance(element_type, int | np.integer):
        wanted: int | str = operator.index(element_type)
    else:
        name = np.dtype(element_type).name
        wanted = {"float32": "float", "float64": "double"}.get(name, name)
    for dtype, *keys in _TABLE:
        if wanted in keys:
            return dtype
    raise UnsupportedError(f"Headrace has no tensors of the type {element_type}")


def dtype_named(type_name: str) -> DType:
    """From a name such as "tensor(float)"."""
    for dtype, name in TYPE_NAMES.items():
        if name == type_name:
            return dtype
    raise ValueError(f"{type_name} is not a type of tensor of numbers")
