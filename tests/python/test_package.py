import re
import subprocess
import sys
import tomllib

import headrace
import pytest
from support import DIGITS, PATIENCE, ROOT, run_script


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)


def test_the_stubs_are_those_of_the_extension():
    result = python(ROOT / "scripts" / "write_stubs.py", "--check")
    assert (result.returncode, result.stderr) == (0, "")


def test_all_of_the_extension_is_exported():
    public = {name for name in vars(headrace._core) if not name.startswith("_")}
    for_choosing_a_gpu = {"likely_device_kind", "objection_to_graphs", "usable_gpus"}
    others = {"Session", "T", "restart_entropy", "version"}
    assert public - set(headrace.__all__) == others | for_choosing_a_gpu


def test_each_error_code_has_its_number_and_its_exception():
    header = (ROOT / "include" / "headrace" / "error.hpp").read_text()
    names = re.findall(r"^  (\w+),", header, re.MULTILINE)
    assert [(code.value, code.name) for code in headrace.ErrorCode] == list(enumerate(names))
    kinds = [kind for kind in headrace.Error.__subclasses__() if kind.__name__ in headrace.__all__]
    assert [kind.code.name for kind in kinds] == names[1:-1]


def test_the_version_and_nanobind_are_the_same_everywhere():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (source,) = project["tool"]["dynamic-metadata"]
    found = re.search(source["regex"], (ROOT / source["input"]).read_text(), re.MULTILINE)
    assert found["value"] == headrace.__version__
    assert python("-m", "headrace", "--version").stdout == f"headrace {headrace.__version__}\n"
    (nanobind,) = (each for each in project["build-system"]["requires"] if "nanobind" in each)
    assert nanobind in (ROOT / "scripts" / "requirements-test.txt").read_text().split()


def test_the_command_comes_with_the_package():
    assert "Conv" in python("-m", "headrace", "inspect", DIGITS).stdout
    assert python("-m", "headrace", "inspect", "absent.onnx").returncode != 0


@pytest.mark.parametrize("page", ["../README.md", "python.md", "onnxruntime.md"])
def test_the_examples_of_the_manual_run(page):
    manual = (ROOT / "docs" / page).read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    result = run_script(*examples)
    assert examples and (result.returncode, result.stderr) == (0, "")
