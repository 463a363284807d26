"""Conversions among the types of ONNX, NumPy and PyTorch."""

import importlib
from typing import Any

import numpy as np

from headrace.onnxruntime import InferenceSession, NodeArg
from headrace.onnxruntime._types import TYPE_NUMBERS, dtype_named


def _type_of(name: str, ports: list[NodeArg]) -> str:
    for port in ports:
        if port.name == name:
            return port.type
    raise ValueError(f'the model has no "{name}"')


def _types_of(session: InferenceSession) -> dict[str, str]:
    return {port.name: port.type for port in session.get_inputs() + session.get_outputs()}


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_inputs())

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(name, ort_session.get_outputs())

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return TYPE_NUMBERS[dtype_named(ort_type)]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_named(ort_type).numpy_dtype.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        # NumPy has no bfloat16 of its own.
        if ort_type == "tensor(bfloat16)":
            return importlib.import_module("torch").bfloat16
        return TypeHelper.numpy_type_to_torch_type(dtype_named(ort_type).numpy_dtype)

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        types = _types_of(ort_session)
        return {name: TypeHelper.ort_type_to_onnx_type(types[name]) for name in types}

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        types = _types_of(ort_session)
        return {name: TypeHelper.ort_type_to_numpy_type(types[name]) for name in types}

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        types = _types_of(ort_session)
        return {name: TypeHelper.ort_type_to_torch_type(types[name]) for name in types}
