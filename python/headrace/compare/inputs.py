"""A model's feeds, from files or from a seed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace import InferenceSession, InvalidArgumentError, NodeArg
from headrace.onnxruntime._types import TYPE_NAMES

_DTYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}


def _generate(port: NodeArg, shape: Sequence[int] | None, random: np.random.Generator) -> Any:
    if port.type.startswith("optional"):
        return None
    if port.type not in _DTYPES:
        raise InvalidArgumentError(
            f'input "{port.name}" is a {port.type}, which cannot be generated: give it with --input'
        )
    if shape is None:
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
    dtype = _DTYPES[port.type].numpy_dtype
    if "float" in dtype.name:
        return np.asarray(random.standard_normal(shape), dtype)
    # They suit masks, token types and indices alike. The first is 1, so that no mask is empty.
    values = np.asarray(random.integers(0, 2, shape), dtype)
    values.flat[:1] = 1
    return values


def _read(port: NodeArg, path: str) -> Any:
    content = np.load(path)
    if "seq(" in port.type and not isinstance(content, np.ndarray):
        return list(content.values())
    return content.astype(object) if "string" in port.type else content


def make_feeds(
    session: InferenceSession,
    files: Mapping[str, str],
    shapes: Mapping[str, Sequence[int]],
    seed: int,
) -> dict[str, Any]:
    """Free sizes that `shapes` does not give are 1."""
    ports = {
        each.name: each for each in session.get_inputs() + session.get_overridable_initializers()
    }
    for name in [*files, *shapes]:
        if name not in ports:
            raise InvalidArgumentError(f'"{name}" is not one of the inputs {list(ports)}')
    random = np.random.default_rng(seed)
    feeds = {name: _read(ports[name], path) for name, path in files.items()}
    for port in session.get_inputs():
        if port.name not in feeds:
            feeds[port.name] = _generate(port, shapes.get(port.name), random)
    return feeds
