"""Runs a Python program in which `import onnxruntime` gives Headrace."""

import argparse
import runpy
import sys
from pathlib import Path

from headrace.onnxruntime import install


def main() -> None:
    parser = argparse.ArgumentParser("python -m headrace.onnxruntime", description=__doc__)
    parser.add_argument("-m", action="store_true", help="the program is a module, as for python")
    parser.add_argument("program")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    # What follows the program's name is its own, even a "--", which argparse would drop.
    end = 3 if sys.argv[1:2] == ["-m"] else 2
    command = parser.parse_args(sys.argv[1:end])
    sys.argv = sys.argv[end - 1 :]
    if not command.m:
        script = Path(command.program).resolve()
        if not script.exists():
            parser.error(f"there is no file {command.program}")
        if not sys.flags.safe_path:
            sys.path[0] = str(script.parent)
    install()
    if command.m:
        runpy.run_module(command.program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(command.program, run_name="__main__")


if __name__ == "__main__":
    main()
