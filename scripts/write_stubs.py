"""Writes the stubs of the extension, which must be importable. With --check, only compares."""

import importlib
import re
import sys
from pathlib import Path

from nanobind.stubgen import StubGen

PACKAGE = Path(__file__).resolve().parents[1] / "python" / "headrace"
HEADER = "# Made from the extension by `make python-stubs`.\n\n"
# What nanobind writes, and strict checking does not accept.
CORRECTIONS = {
    "os.PathLike,": "os.PathLike[str],",
    "os.PathLike)": "os.PathLike[str])",
    "*args)": "*args: object)",
    "| None | None": "| None",
    # Inside Tensor, `numpy` is a method.
    "numpy.typing.": "npt.",
    "import numpy.typing\n": "import numpy.typing as npt\n",
}


def stub(name: str) -> str:
    module = importlib.import_module(f"headrace.{name}")
    generator = StubGen(module)
    generator.put(module)
    text = str(generator.get())
    for written, meant in CORRECTIONS.items():
        text = text.replace(written, meant)
    # Only CMakeLists.txt has the number.
    return HEADER + re.sub(r"^(version: str) = .*", r"\1", text, flags=re.MULTILINE)


def main() -> str | None:
    for name in ("_core", "ops"):
        path, text = PACKAGE / f"{name}.pyi", stub(name)
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            return f"{path} is out of date: run `make python-stubs`"
    return None


if __name__ == "__main__":
    sys.exit(main())
