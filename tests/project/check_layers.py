"""Checks what each source may include and use. The argument is the repository's root."""

import re
import sys
from pathlib import Path

# A row of the diagram in docs/architecture.md: a folder, and those below it that it must not know.
LAYER = re.compile(r"^│ (\w+)/ .*?(?:  not ([a-z, ]+?))? *│$", re.MULTILINE)
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)
# A forked child could find one of these held for good. base/locks.hpp has those that it cannot.
UNSAFE_LOCK = re.compile(r"std::(\w*mutex|condition_variable|call_once)\b(?!`)")
# What only platform/ may name. Comments are not looked at.
SYSTEM_NAMES = re.compile(
    r"\b(?:__linux__|__unix__|__APPLE__|__MACH__|_WIN32|_WIN64|__MINGW\w+|TARGET_OS_\w+)\b"
    r'|"/(?:proc|sys|dev|usr|opt|tmp|System)\b|\w\.(?:so|dll|dylib)(?=[."\s])(?=[^"\n]*")'
    # On Windows these would use the local code page.
    r"|\bgetenv\b|\.(?:generic_)?string\(\)"
)
COMMENT_OR_TEXT = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])')""", re.DOTALL
)
# The headers that are the same on every system: the standard's, and those of dependencies.
PORTABLE_HEADER = re.compile(
    r"[a-z_]+|(?:fmt|hwy|protozero|nlohmann|CLI|nanobind|numpy|nvtx3|CL|OpenCL)/.*"
    r"|(?:zip|cuda|cudaTypedefs|nvrtc|cublasLt)\.h"
)


def system_names(text):
    code = COMMENT_OR_TEXT.sub(lambda found: found[1] or "", text)
    headers = [name for quote, name in INCLUDE.findall(code) if quote == "<"]
    names = [name for name in headers if not PORTABLE_HEADER.fullmatch(name)]
    return sorted({*names, *SYSTEM_NAMES.findall(code)})


def check_the_check():
    """The search must find each kind of name, and leave comments alone."""
    for sample in (
        "#include <unistd.h>",
        "#include <windows.h>",
        "#ifdef __APPLE__",
        'read("/proc/stat");',
        'open("libcuda.so.1");',
        'open("nvcuda.dll");',
        "path.string()",
    ):
        if not system_names(sample) or system_names("// " + sample):
            yield f"the search for systems' names is wrong about: {sample}"


def faults(root):
    yield from check_the_check()
    for folder in "src", "include", "cli", "python/src":
        for path in sorted((root / folder).rglob("*.[ch]pp")):
            if root / "src/platform" not in path.parents:
                for name in system_names(path.read_text(encoding="utf-8")):
                    yield f"{path} names {name}, which only platform/ may"

    for folder in "src", "cli", "python/src", "tests", "bench", "examples":
        for path in sorted((root / folder).rglob("*.[ch]pp")):
            if "<fmt/core.h>" in path.read_text(encoding="utf-8"):
                yield f"{path} must include fmt/format.h: Homebrew's fmt/core.h lacks fmt::format"

    for folder in "src", "include", "python/src":
        for path in sorted((root / folder).rglob("*.[ch]pp")):
            for name in sorted(set(UNSAFE_LOCK.findall(path.read_text(encoding="utf-8")))):
                yield f"{path} uses std::{name}, which is not safe across a fork"

    rows = LAYER.findall((root / "docs/architecture.md").read_text(encoding="utf-8"))
    layers = [name for name, _ in rows]
    unknown_to = {name: set(others.split(", ")) for name, others in rows}
    folders = sorted(path.name for path in (root / "src").iterdir() if path.is_dir())
    if sorted(layers) != folders:
        yield f"the diagram in docs/architecture.md has {layers}, but src/ has {folders}"
        return
    for path in sorted((root / "src").glob("*/**/*.*")):
        layer = path.relative_to(root / "src").parts[0]
        allowed = set(layers[layers.index(layer) :]) - unknown_to[layer]
        for _, name in INCLUDE.findall(path.read_text(encoding="utf-8")):
            if name.split("/")[0] in set(layers) - allowed:
                yield f"{path} includes {name}, which {layer}/ must not know"

    for path in sorted((root / "src/c").iterdir()):
        for quote, name in INCLUDE.findall(path.read_text(encoding="utf-8")):
            if quote == '"' and not name.startswith(("c/", "headrace/")):
                yield f"{path} includes {name}, but the C API may use only the public one"

    public = root / "include"
    everything = (public / "headrace/headrace.hpp").read_text(encoding="utf-8")
    for path in sorted(public.rglob("*.hpp")):
        for quote, name in INCLUDE.findall(path.read_text(encoding="utf-8")):
            standard = quote == "<" and re.fullmatch(r"[a-z_]+", name)
            generated = name == "headrace/export.hpp"
            if not (standard or generated or (public / name).is_file()):
                yield f"{path} includes {name}, which is neither public nor standard"
        name = path.relative_to(public).as_posix()
        if path.parent.name == "headrace" and path.stem != "headrace" and name not in everything:
            yield f"headrace.hpp does not include {name}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
