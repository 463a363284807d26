"""Writes a Ninja file that parses a macOS build's sources as Xcode 16.3 would.

That Xcode is Clang 19 with libc++ 19. zig's library is newer, and says nothing of what a function
needs of the system's own libc++, so the build alone would accept code that no Mac of ours could.

    older_xcode.py BUILD LIBCXX_HEADERS SYSTEM_HEADERS...
"""

import json
import shlex
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
# Apple's Clang leaves C++ modules off, and the system's headers count on that.
COMPILER = (
    "clang++-19 -target arm64-apple-macos14 -nostdlibinc -fexperimental-library"
    " -Xclang -fno-cxx-modules"
)


def escaped(path: str) -> str:
    return path.replace("$", "$$").replace(" ", "$ ").replace(":", "$:")


def main(build: Path, library: str, *system: str) -> None:
    folders = ["-stdlib++-isystem", library]
    for folder in system:
        folders += ["-idirafter", folder]
    lines = [
        "rule parse",
        f"  command = {COMPILER} {shlex.join(folders)} $flags -fsyntax-only"
        " -MD -MF $out.d -MT $out $in && touch $out",
        "  description = Parsing $out",
        "  depfile = $out.d",
        "  deps = gcc",
    ]
    for unit in json.loads((build / "compile_commands.json").read_text()):
        _, *flags, _, output, _, source = shlex.split(unit["command"])
        if "_deps/" in output or not Path(source).is_relative_to(SOURCE):
            continue  # A dependency's.
        if source.endswith(".c"):
            continue
        lines.append(f"build {escaped(output)}.parsed: parse {escaped(source)}")
        lines.append(f"  flags = {shlex.join(flags).replace('$', '$$')}")
    print("\n".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
