"""Uses the package that is installed in this Python, from outside the checkout.

check_wheel.py [--release]    A release must also have both GPU drivers, where the system has them.
"""

import importlib.metadata
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import headrace
import numpy

DEMO = Path(__file__).resolve().parents[2] / "demo"
BUNDLED = {"cli11", "fmt", "hwy", "libzip", "nanobind", "nlohmann_json", "numpy", "protozero"}

package = Path(headrace.__file__).resolve().parent
assert package.is_relative_to(Path(sys.prefix).resolve()), package
assert (package / "py.typed").is_file() and (package / "_core.pyi").is_file()

session = headrace.InferenceSession(DEMO / "digits.onnx")
(scores,) = session.run(None, {"pixels": numpy.load(DEMO / "test_images.npy")})
assert (scores.argmax(1) == numpy.load(DEMO / "test_labels.npy")).mean() > 0.95

command = Path(sysconfig.get_path("scripts")) / "headrace"
assert "Conv" in subprocess.check_output([command, "inspect", DEMO / "digits.onnx"], text=True)
version = importlib.metadata.version("headrace")
assert version == headrace.__version__
assert subprocess.check_output([command, "--version"], text=True).split() == ["headrace", version]

licensed = {
    file.parent.name
    for file in importlib.metadata.files("headrace")
    if "licenses" in file.parts and "copyright" in file.read_text(encoding="utf-8").lower()
}
assert licensed >= {*BUNDLED, "robin_map"}, licensed

if sys.platform == "linux":
    maps = Path("/proc/self/maps").read_text()
    folders = set(re.findall(r"(/\S*)/lib(?:headrace|fmt|hwy|zip)", maps))
    assert folders == {str(package / "lib")}, folders

if "--release" in sys.argv and sys.platform != "darwin":
    assert "nvtx" in licensed
    for driver in headrace.drivers():
        assert not re.search("this build has no (CUDA|OpenCL)", driver.detail), driver.detail
print(f"headrace {version} works in {sys.prefix}")
