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
# A feed of None is left out.
Feeds: TypeAlias = Mapping[Any, TensorLike | None]


class Results(dict[str, _T]):
    """A run's results in the order of its targets, by name or by Value.

    A name that several targets have is followed by ":1", ":2" and so on after the first.
    """

    __slots__ = ("_names",)
    _names: Any

    def __getitem__(self, key: str | Value) -> _T:
        if isinstance(key, Value) and key not in self:
            raise KeyError(key)
        return super().__getitem__(self._name(key))

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._name(key))

    def get(self, key: str | Value, default: Any = None) -> Any:
        return super().get(self._name(key), default)

    def __reduce__(self) -> tuple[Any, ...]:
        """Values mean nothing in another process, so a copy is a plain dict."""
        return dict, (dict(self),)

    def _name(self, key: object) -> Any:
        return self._names.name_of(key) if isinstance(key, Value) else key
