"""Checks that the C headers, the list of symbols and the library's exports agree.

check_c_symbols.py PROJECT_FOLDER LIBRARY
"""

import re
import subprocess
import sys
from pathlib import Path


def faults(project, library):
    listed = set((project / "tests/c/symbols.txt").read_text().split())
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    # It shares the run-time types of some C++ classes with the other libraries.
    exported = set(re.findall(r" [^A] (?!_ZT[ISV])(\w+)", listing))
    headers = "".join(path.read_text() for path in (project / "include/headrace/c").iterdir())
    declarations = re.findall(r"^HR_API [^;]*?(hr_\w+)\(([^;]*)\);", headers, re.MULTILINE)
    declared = {name for name, _ in declarations}

    for name in sorted(listed - (exported & declared)):
        yield f"{name} has disappeared, which breaks the programs that call it"
    for name in sorted((exported | declared) - listed):
        yield f"{name} is not in tests/c/symbols.txt"
    for name in re.findall(r"^HR_API hr_status\* (\w+)", headers, re.MULTILINE):
        yield f"{name} does not say who owns its status"
    for name, parameters in declarations:
        if re.search(r"(?<!HR_OWN )\bhr_\w+\*\*", parameters):
            yield f"{name} does not say who owns the handle that it gives"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]), sys.argv[2])) or 0)
