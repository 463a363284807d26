"""`optimized_model_filepath`. Headrace optimises as it loads, so the file is the model itself."""

import filecmp
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from headrace.errors import FileError


def save_copy(
    model: str | bytes, external_files: Sequence[str], destination: str | os.PathLike[str]
) -> None:
    target = Path(destination)
    if isinstance(model, str):
        source = Path(model)
        for name in external_files:
            _copy_weights(source.parent / name, target.parent / name)
        if not (target.exists() and target.samefile(source)):
            shutil.copyfile(source, target)
    else:
        target.write_bytes(model)


def _copy_weights(source: Path, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    elif not (target.samefile(source) or filecmp.cmp(source, target, shallow=False)):
        raise FileError(f"cannot save the model: its weights would overwrite {target}")
