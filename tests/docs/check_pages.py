"""Checks the manual's links, and that its excerpts are the code of the examples that the tests run.

check_pages.py PROJECT_FOLDER
"""

import re
import sys
from pathlib import Path

# Each block of C or C++ in these pages is made of that file's lines.
EXCERPTS = {"guide.md": "examples/camera_loop.cpp", "c-api.md": "examples/languages/digits.c"}


def prose(page):
    return re.sub(
        r"```.*?```|`[^`\n]*\]\([^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def faults(root):
    pages = sorted((root / "docs").glob("*.md"))
    for page in [*pages, root / "README.md", root / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page.name} links to {file}#{anchor}, which does not exist"
    for page in pages:
        if f"(docs/{page.name})" not in prose(root / "README.md"):
            yield f"the README does not list {page.name}"

    for name, source in EXCERPTS.items():
        code = "".join((root / source).read_text(encoding="utf-8").split())
        text = (root / "docs" / name).read_text(encoding="utf-8")
        blocks = re.findall(r"```c(?:\+\+)?\n(.*?)```", text, re.DOTALL)
        if not blocks:
            yield f"{name} has no excerpts"
        for block in blocks:
            if "".join(block.split()) not in code:
                yield f"{name} has code that {source} lacks:\n{block}"


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or 0)
