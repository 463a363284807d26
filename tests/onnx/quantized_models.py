"""Quantised numbers, and what they stand for."""

from typing import Any

import ml_dtypes
import numpy as np
from text_models import f32, f64, i64

u8, i8, i32 = np.uint8, np.int8, np.int32
Array = np.ndarray[Any, Any]


def codes(dtype: Any, *shape: int, seed: int = 0) -> Array:
    """Integers from the whole range of the type."""
    info = ml_dtypes.iinfo(dtype)
    random = np.random.default_rng([seed, *shape])
    return np.asarray(random.integers(info.min, info.max + 1, shape)).astype(dtype)


def scales(*shape: int, seed: int = 0, dtype: Any = f32) -> Array:
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(0.01, 0.02, shape), dtype)


def dequantize(x: Array, scale: Any, zero: Any = None, axis: int = -1, block: int = 0) -> Array:
    def spread(parameter: Any) -> Array:
        wide = np.asarray(parameter).astype(f64)
        if wide.size == 1:
            return wide.reshape(())
        if block:
            return wide.take(np.arange(x.shape[axis]) // block, axis)
        return wide.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))

    return (x.astype(f64) - spread(0 if zero is None else zero)) * spread(scale)


def quantize(x: Array, scale: Any, zero: Any) -> Array:
    info = ml_dtypes.iinfo(zero.dtype)
    return np.clip(np.rint(x / f64(scale)) + zero.astype(f64), info.min, info.max)


def quantize_dynamically(x: Array) -> Array:
    """What x stands for after DynamicQuantizeLinear."""
    low, high = min(x.min(), f32(0)), max(x.max(), f32(0))
    scale = (high - low) / f32(255)
    zero = np.rint(-low / scale)
    return dequantize(np.clip(np.rint(x / scale) + zero, 0, 255), scale, zero)


def pack(unpacked: Array, bits: int) -> Array:
    """Each row as bytes, with its first code in the lowest bits."""
    per_byte, rows = 8 // bits, unpacked.shape[:-1]
    padded = np.pad(i64(unpacked), [(0, 0)] * len(rows) + [(0, -unpacked.shape[-1] % per_byte)])
    return u8((padded.reshape(*rows, -1, per_byte) << np.arange(0, 8, bits)).sum(-1))
