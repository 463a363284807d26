"""Writes the C++ examples of the manual's pages into one file, each as a function.

gather_examples.py OUTPUT PAGE...
"""

import re
import sys
from pathlib import Path

START = f"""\
#include "{Path(__file__).resolve().with_name("examples.hpp").as_posix()}"
#include <iostream>
using namespace std::chrono_literals;
"""
MEMBERS = "context stream graph x flag loss feeds kernel values image batch"
GIVEN = "".join(f"auto& {name} = given.{name};" for name in MEMBERS.split())
# An example for a GPU, or for a model that we do not have, is only compiled.
NOT_AT_HAND = re.compile(r'"(cuda|metal|opencl):\d|\.metal =|load_language_model|pipeline\.onnx')


def examples(page):
    text = page.read_text(encoding="utf-8")
    for found in re.finditer(r"```cpp\n(.*?)```", text, re.DOTALL):
        line = text.count("\n", 0, found.start(1)) + 1
        runs = str(not NOT_AT_HAND.search(re.sub("//.*", "", found[1]))).lower()
        body = f'{GIVEN}{{\n#line {line} "{page.as_posix()}"\n{found[1]}}}'
        yield f'{{"{page.name}:{line}", {runs}, [](Given& given) {{{body}}}}},\n'


def main(output, *pages):
    entries = "".join(example for page in pages for example in examples(Path(page)))
    assert entries, "the pages have no C++"
    program = f"{START}std::vector<Example> examples() {{ return {{\n{entries}}}; }}\n"
    Path(output).write_text(program, encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
