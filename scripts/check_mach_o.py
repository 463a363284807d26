"""Checks that a cross-build's programs and libraries would load and work together on macOS 14.

check_mach_o.py BUILD
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
# zig links its own C++ library into each file, where Xcode would use the system's.
ZIGS_OWN = re.compile(r"std::|__cxx?a|__gxx|_Unwind|operator (new|delete)|^_*(mh_|dso_handle)")


def run(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def symbols(file: Path, *options: str) -> list[str]:
    return run("llvm-nm-19", "--demangle", *options, file).splitlines()


def header_faults(file: Path) -> Iterator[str]:
    headers = run("llvm-objdump-19", "--macho", "--private-headers", file)
    if not re.search(r"MH_MAGIC_64 +ARM64 ", headers):
        yield "is not Mach-O for arm64"
    if not re.search(r"platform macos\n.*\n +minos 14\.0\n", headers):
        yield "is not for macOS 14.0"
    if "LC_CODE_SIGNATURE" not in headers:
        yield "has no signature, without which Apple silicon runs nothing"
    for library in re.findall(r"cmd LC_LOAD_\w*DYLIB\n.*\n +name (.*) \(", headers):
        if not library.startswith(("@rpath/libheadrace", "/usr/lib/libSystem.")):
            yield f"needs {library}"


def import_faults(file: Path) -> Iterator[str]:
    for line in symbols(file, "-m", "--undefined-only"):
        from_python = file.name.startswith("_core.") and re.search(r" external _+Py", line)
        if "(from " not in line and not from_python:
            yield f"leaves a symbol unresolved: {line.strip()}"
        # That is how the compiler imports what is newer than the deployment target.
        elif "weak external" in line and "(from libSystem)" in line:
            yield f"uses what macOS 14 may lack: {line.strip()}"


def export_faults(library: Path) -> Iterator[str]:
    for name in symbols(library, "--extern-only", "--defined-only", "--just-symbol-name"):
        if not re.search(r"headrace::|^_hr_", name) and not ZIGS_OWN.search(name):
            yield f"exports {name}"


def type_faults(files: list[Path]) -> Iterator[str]:
    """To `catch` and `dynamic_cast` on a Mac, copies of a type differ unless it is exported."""
    folders = [SOURCE / name for name in ["cli", "include", "python/src", "src"]]
    code = "".join(path.read_text() for folder in folders for path in folder.rglob("*.?pp"))
    pattern = r"(?:catch \(|dynamic_(?:pointer_)?cast<)(?:const )?(?:\w+::)*(\w+)"
    tested = set(re.findall(pattern, code))
    exported = set(re.findall(r"(?:class|struct) HEADRACE_(?:API|INTERNAL) (\w+)", code))
    holders: dict[tuple[str, str], list[str]] = {}
    for file in files:
        for line in symbols(file, "--defined-only"):
            found = re.fullmatch(r"\w+ \w typeinfo for (headrace::(?:\w+::)*(\w+)(?:<.*)?)", line)
            if found and found[2] in tested:
                holders.setdefault((found[1], found[2]), []).append(file.name)
    if ("headrace::Error", "Error") not in holders:
        yield "no file has the type headrace::Error, so their symbols were misread"
    for (name, short_name), copies in holders.items():
        if len(copies) > 1 and short_name not in exported:
            yield f"{name} must be exported, since each of these has it: {copies}"


def main(build: Path) -> int:
    libraries = [build / f"lib/libheadrace{part}.dylib" for part in ("", "_runtime", "_c")]
    [extension] = (build / "python/headrace").glob("_core*.so")
    built = [*(build / "bin").iterdir(), *(build / "lib").iterdir(), extension]
    files = [
        file for file in built if file.is_file() and not file.is_symlink() and file.suffix != ".a"
    ]
    faults = [
        f"{file.name} {fault}"
        for check, checked in [
            (header_faults, files),
            (import_faults, files),
            (export_faults, libraries),
        ]
        for file in checked
        for fault in check(file)
    ]
    faults += type_faults([*libraries, build / "bin/headrace", extension])
    print(*faults, f"{len(files)} Mach-O files, {len(faults)} faults", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
