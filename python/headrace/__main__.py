"""The `headrace` command, whose program comes inside the package."""

import os
import signal
import subprocess
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "headrace"
    if sys.platform == "win32":
        # There, exec returns to the shell before the program has ended.
        sys.exit(subprocess.call([program.with_suffix(".exe"), *sys.argv[1:]]))
    # Python ignores it, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, ["headrace", *sys.argv[1:]])


if __name__ == "__main__":
    main()
