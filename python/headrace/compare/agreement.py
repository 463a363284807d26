"""How far two results of a run are apart."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The relative error that rounding alone may cause, by the bytes of a float.
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-9}


@dataclasses.dataclass(frozen=True)
class Verdict:
    agrees: bool
    error: float
    text: str


def _unlike(text: str) -> Verdict:
    return Verdict(False, math.inf, text)


def _of_floats(ours: NDArray[Any], theirs: NDArray[Any], tolerance: float) -> Verdict:
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return _unlike("the NaNs or infinities differ")
    ours, theirs = ours[finite], theirs[finite]
    # Scaled, so that squares cannot overflow.
    scale = max(np.abs(ours).max(initial=0), np.abs(theirs).max(initial=0)) or 1
    gaps = ours / scale - theirs / scale
    if not gaps.any():
        return Verdict(True, 0, "equal")
    size = np.linalg.norm(theirs / scale)
    error = float(np.linalg.norm(gaps) / size) if size else math.inf
    text = f"relative error {error:.1e}, largest difference {np.abs(gaps).max() * scale:.1e}"
    return Verdict(error <= tolerance, error, text)


def _of_arrays(ours: NDArray[Any], theirs: NDArray[Any], tolerance: float | None) -> Verdict:
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return _unlike(
            f"{ours.dtype} {list(ours.shape)}, where ONNX Runtime has "
            f"{theirs.dtype} {list(theirs.shape)}"
        )
    if "float" in ours.dtype.name:
        usual = _TOLERANCES[ours.itemsize]
        return _of_floats(ours, theirs, usual if tolerance is None else tolerance)
    unequal = int(np.count_nonzero(ours != theirs))
    share = unequal / max(ours.size, 1)
    text = f"{unequal} of {ours.size} elements differ" if unequal else "equal"
    return Verdict(share <= (tolerance or 0), share, text)


def _of_maps(
    ours: list[dict[Any, Any]], theirs: list[dict[Any, Any]], tolerance: float | None
) -> Verdict:
    pairs = list(zip(ours, theirs, strict=True))
    if any(mine.keys() != peer.keys() for mine, peer in pairs):
        return _unlike("the keys differ")
    found = np.array([mine[key] for mine, peer in pairs for key in peer])
    wanted = np.array([value for peer in theirs for value in peer.values()])
    # Python's floats hide that these were f32.
    return _of_arrays(found, wanted, _TOLERANCES[4] if tolerance is None else tolerance)


def compare(ours: Any, theirs: Any, tolerance: float | None = None) -> Verdict:
    """For floats the error is the L2 norm of the difference over that of `theirs`. For other types
    it is the share of elements that differ. Of a list, the worst element counts, but a list of maps
    is judged whole, like the table of scores that it stands for.
    """
    if isinstance(ours, list) and isinstance(theirs, list):
        if len(ours) != len(theirs):
            return _unlike(f"{len(ours)} elements, where ONNX Runtime has {len(theirs)}")
        if ours and all(isinstance(each, dict) for each in ours + theirs):
            return _of_maps(ours, theirs, tolerance)
        verdicts = (compare(*pair, tolerance) for pair in zip(ours, theirs, strict=True))
        return max(
            verdicts,
            key=lambda each: (not each.agrees, each.error),
            default=Verdict(True, 0, "equal"),
        )
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return _of_maps([ours], [theirs], tolerance)
    if ours is None or theirs is None:
        return Verdict(True, 0, "empty") if ours is theirs else _unlike("only one has a value")
    return _of_arrays(np.asarray(ours), np.asarray(theirs), tolerance)
