"""ONNX Runtime's exceptions. What a session raises is one of these, and one of Headrace's too."""

import functools
from typing import Any

from headrace.errors import Error, ErrorCode

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(Error):
    """Every failure of a session is one."""


class InvalidArgument(Error):
    """A wrong feed, or data that an operator refuses."""


class RuntimeException(Error):
    """A run has failed."""


class NoSuchFile(Error):
    """The model or its external data cannot be read."""


class InvalidProtobuf(Error):
    """The model is damaged."""


class InvalidGraph(Error):
    """The model is damaged, or needs what Headrace lacks."""


class NotImplemented(Error):
    """The model needs what Headrace lacks."""


class EPFail(Error):
    """The device has failed."""


class NotFound(Error):
    """Something that was asked for by name is not there."""


class EngineError(Error):
    """Headrace never raises it."""


class ModelLoaded(Error):
    """Headrace never raises it."""


class NoModel(Error):
    """Headrace never raises it."""


_Kinds = tuple[type[Error], ...]
_ALWAYS: dict[ErrorCode, _Kinds] = {
    ErrorCode.not_found: (NotFound,),
    ErrorCode.unsupported: (NotImplemented,),
    ErrorCode.unavailable: (EPFail,),
    ErrorCode.device_lost: (EPFail,),
    ErrorCode.build_failed: (EPFail,),
}
# ONNX Runtime's choice among these depends on the operator, so an error is all that it might be.
_IN_LOADING = _ALWAYS | {
    ErrorCode.invalid_argument: (InvalidProtobuf, InvalidGraph, InvalidArgument),
    ErrorCode.unsupported: (NotImplemented, InvalidGraph),
    ErrorCode.io_error: (NoSuchFile,),
    ErrorCode.not_found: (NoSuchFile,),
}
_IN_RUNNING = _ALWAYS | {
    ErrorCode.invalid_argument: (InvalidArgument, RuntimeException),
    ErrorCode.unsupported: (NotImplemented, InvalidArgument),
    ErrorCode.out_of_memory: (RuntimeException,),
}


@functools.cache
def _class_of(own: type[Error], kinds: _Kinds) -> type[Error]:
    def reduce(self: Error) -> tuple[Any, ...]:
        return _make, (own, kinds, self.args)

    members = {"__module__": own.__module__, "__reduce__": reduce}
    return type(own.__name__, (*kinds, Fail, own), members)


def _make(own: type[Error], kinds: _Kinds, arguments: tuple[Any, ...]) -> Error:
    return _class_of(own, kinds)(*arguments)  # type: ignore[arg-type]  # Classes are hashable.


def _translated(error: Error, kinds: dict[ErrorCode, _Kinds]) -> Error:
    # Any other class comes from the application, through an operator of its own.
    if type(error).__module__ != Error.__module__ or isinstance(error, Fail):
        return error
    return _make(type(error), kinds.get(error.code, ()), error.args)


def of_loading(error: Error) -> Error:
    return _translated(error, _IN_LOADING)


def of_running(error: Error) -> Error:
    return _translated(error, _IN_RUNNING)
