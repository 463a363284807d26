"""Checks what each source may include and use. The argument is the repository's root."""

import re
import sys
from pathlib import Path

LAYERS = [
    "base",
    "driver",
    "trace",
    "runtime",
    "monitor",
    "execution",
    "graph",
    "kernels",
    "compiler",
    "executor",
    "io",
]
# Folders above a layer that it must still know nothing of.
UNKNOWN_TO = {
    "trace": {"driver"},
    "graph": {"driver", "monitor", "execution"},
    "kernels": {"runtime", "monitor", "execution", "graph"},
    "compiler": {"runtime", "monitor", "execution"},
    "io": {"driver", "kernels", "compiler", "executor"},
}
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)
# A forked child could find one of these held for good. base/locks.hpp has those that it cannot.
UNSAFE_LOCK = re.compile(r"std::(\w*mutex|condition_variable|call_once)\b(?!`)")


def faults(root):
    for folder in "src", "include", "python/src":
        for path in sorted((root / folder).rglob("*.[ch]pp")):
            for name in sorted(set(UNSAFE_LOCK.findall(path.read_text()))):
                yield f"{path} uses std::{name}, which is not safe across a fork"

    for path in sorted((root / "src").glob("*/**/*.*")):
        layer = path.relative_to(root / "src").parts[0]
        allowed = set(LAYERS[: LAYERS.index(layer) + 1]) - UNKNOWN_TO.get(layer, set())
        for _, name in INCLUDE.findall(path.read_text()):
            if name.split("/")[0] in set(LAYERS) - allowed:
                yield f"{path} includes {name}, which {layer}/ must not know"

    public = root / "include"
    everything = (public / "headrace/headrace.hpp").read_text()
    for path in sorted(public.rglob("*.hpp")):
        for quote, name in INCLUDE.findall(path.read_text()):
            standard = quote == "<" and re.fullmatch(r"[a-z_]+", name)
            generated = name == "headrace/export.hpp"
            if not (standard or generated or (public / name).is_file()):
                yield f"{path} includes {name}, which is neither public nor standard"
        name = path.relative_to(public).as_posix()
        if path.parent.name == "headrace" and path.stem != "headrace" and name not in everything:
            yield f"headrace.hpp does not include {name}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
