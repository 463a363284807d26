"""Makes `import onnxruntime` give this package."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

_PACKAGE = __name__.rpartition(".")[0]
# It holds the distribution's metadata, which libraries ask for, and a module for the workers that
# `multiprocessing` spawns.
_PATH = str(Path(__file__).parent / "_path")


def install() -> None:
    """Every later `import onnxruntime` gives this module. Earlier ones keep what they got.

    ONNX Runtime's tools in Python, such as `onnxruntime.quantization`, stay importable if it is
    installed.
    """
    package, capi = sys.modules[_PACKAGE], sys.modules[f"{_PACKAGE}.capi"]
    if sys.modules.get("onnxruntime") is package:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    sys.modules |= {"onnxruntime": package, "onnxruntime.capi": capi}
    sys.modules |= {f"onnxruntime.capi.{name}": getattr(capi, name) for name in capi.__all__}
    others = [entry for entry in sys.path if entry != _PATH]
    if real := PathFinder.find_spec("onnxruntime", others):
        package.__path__ = [*(real.submodule_search_locations or ()), *package.__path__]
    sys.path[:] = [_PATH, *others]
