"""The types that the signatures of the package use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from headrace._core import DType, Tensor, Value

_T = TypeVar("_T")


class SupportsDLPack(Protocol):
    def __dlpack__(self, *, stream: Any = None) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, int]: ...


TensorLike: TypeAlias = Tensor | SupportsDLPack | npt.ArrayLike
DTypeLike: TypeAlias = DType | np.dtype[Any] | type
# A number takes the type of the values beside it.
Operand: TypeAlias = Value | float | np.number[Any] | np.bool
# The keys are names or values. A mapping's key type is invariant, so neither is spelled out.
Feeds: TypeAlias = Mapping[Any, TensorLike]


class Results(dict[str, _T]):
    """A run's results by name, in the order of its targets. A Value stands for its name."""

    def __getitem__(self, key: str | Value) -> _T:
        return super().__getitem__(key.name if isinstance(key, Value) else key)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key.name if isinstance(key, Value) else key)
