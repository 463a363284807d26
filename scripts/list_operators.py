"""Writes the table of operators in docs/onnx.md from the library's own. --check only compares."""

import itertools
import re
import sys
from pathlib import Path

import headrace


def table() -> str:
    rows = ["| | Operators |", "|---|---|"]
    operators = [name.rpartition(".") for name in headrace.onnx_operators()]
    # The default domain has a row for each letter, and any other has one row.
    for row, group in itertools.groupby(operators, lambda parts: parts[0] or parts[2][0]):
        rows.append(f"| {row} | {' '.join(f'`{name}`' for _, _, name in group)} |")
    return "\n".join(rows) + "\n"


def main() -> int:
    path = Path(__file__).parents[1] / "docs" / "onnx.md"
    text = path.read_text()
    current, count = re.subn(r"^\| \| Operators \|\n(\|.*\n)*", table(), text, flags=re.MULTILINE)
    if "--check" not in sys.argv:
        path.write_text(current)
    elif count != 1 or current != text:
        print(f"{path} is out of date; run this script without --check", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
