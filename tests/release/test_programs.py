"""The Python of the last release's manual and examples. HEADRACE_RELEASE is its folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

OLD = Path(os.environ["HEADRACE_RELEASE"])
NEW = Path(__file__).resolve().parents[2]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_manual_runs():
    programs = blocks(OLD / "docs/python.md")
    assert len(programs) == 3
    subprocess.run([sys.executable, "-c", "\n".join(programs)], cwd=OLD, check=True, timeout=60)


def test_the_programs_for_ray_are_still_those_that_its_own_tests_run():
    assert blocks(OLD / "docs/ray.md") == blocks(NEW / "docs/ray.md")
    for name in "examples/local_ray.py", "examples/ray_serve.py":
        assert (OLD / name).read_text() == (NEW / name).read_text()
