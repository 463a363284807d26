"""Every failure that Headrace reports. Some are also the built-in exception of the same meaning."""

import builtins
import enum
from typing import ClassVar


class ErrorCode(enum.Enum):
    """The kind of a failure. The numbers are those of the C++ library."""

    ok = 0
    invalid_argument = 1
    not_found = 2
    unsupported = 3
    out_of_memory = 4
    cancelled = 5
    timeout = 6
    paused = 7
    dependency_failed = 8
    deadlock = 9
    unavailable = 10
    device_lost = 11
    io_error = 12
    build_failed = 13
    internal = 14
    unknown = 15


class Error(Exception):
    """The message names the object, what was expected and what came."""

    code: ClassVar[ErrorCode] = ErrorCode.unknown


class InvalidArgumentError(Error, ValueError):
    code = ErrorCode.invalid_argument


class NotFoundError(Error, LookupError):
    code = ErrorCode.not_found


class UnsupportedError(Error):
    code = ErrorCode.unsupported


class OutOfMemoryError(Error, MemoryError):
    code = ErrorCode.out_of_memory


class CancelledError(Error):
    code = ErrorCode.cancelled


class TimeoutError(Error, builtins.TimeoutError):
    code = ErrorCode.timeout


class PausedError(Error):
    code = ErrorCode.paused


class DependencyFailedError(Error):
    code = ErrorCode.dependency_failed


class DeadlockError(Error):
    code = ErrorCode.deadlock


class UnavailableError(Error):
    code = ErrorCode.unavailable


class DeviceLostError(Error):
    code = ErrorCode.device_lost


class FileError(Error, OSError):
    code = ErrorCode.io_error


class BuildFailedError(Error):
    code = ErrorCode.build_failed


class InternalError(Error):
    code = ErrorCode.internal


_BY_CODE = {kind.code.value: kind for kind in Error.__subclasses__()}


def _from_library(code: int, message: bytes) -> Error:
    return _BY_CODE.get(code, Error)(message.decode(errors="backslashreplace"))


def _for_library(exception: BaseException) -> tuple[int, str]:
    code = exception.code if isinstance(exception, Error) else ErrorCode.unknown
    try:
        message = f"{type(exception).__name__}: {exception}"
    except Exception:
        message = type(exception).__name__
    return code.value, message.encode(errors="backslashreplace").decode()
