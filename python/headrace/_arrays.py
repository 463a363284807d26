"""What the extension needs in order to exchange arrays, and is simpler to say in Python."""

import functools
from typing import Any

from headrace._core import Context, Stream
from headrace.errors import UnsupportedError


@functools.cache
def bfloat16() -> Any:
    try:
        import ml_dtypes
    except ImportError as error:
        raise UnsupportedError(
            "NumPy has no bfloat16: install ml_dtypes, or take the tensor through DLPack"
        ) from error
    return ml_dtypes.bfloat16


def dlpack_capsule(producer: Any, stream: int | None) -> Any:
    options = {} if stream is None else {"stream": stream}
    try:
        return producer.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # The producer is older than DLPack 1.0.
        return producer.__dlpack__(**options)


@functools.cache
def import_stream(device: str) -> Stream:
    """Where a producer orders its work when the tensor has no stream on its device to go to."""
    return Context(device).create_stream(non_blocking=True, name="DLPack")
