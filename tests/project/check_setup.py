"""scripts/setup beside another package manager. All that it calls is a fake in a scratch folder."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SETUP = Path(sys.argv.pop(1))
HELD = "E: Could not get lock {}. It is held by process 7 (apt-get)"
LISTS = HELD.format("/var/lib/apt/lists/lock")
DPKG = HELD.format("/var/lib/dpkg/lock-frontend")
FAKES = {
    # Each call takes the next line of `answers`, and fails with it unless it is empty.
    "apt-get": """echo "$2" >>calls; answer=$(head -n 1 answers); sed -i 1d answers
                  [ -z "$answer" ] || { echo "$answer" >&2; exit 100; }""",
    "dpkg-query": "exit 1",
    "sudo": 'exec "$@"',
    "sleep": "echo sleep >>calls",
}


def setup(answers: list[str], patience: int = 600) -> tuple[int, str, str]:
    """Gives its exit status, what it called, and what it said."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, body in FAKES.items():
            (folder / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / name).chmod(0o755)
        for name in ["bash", "env", "grep", "head", "sed"]:
            (folder / name).symlink_to(shutil.which(name) or name)
        (folder / "answers").write_text("".join(f"{answer}\n" for answer in answers))
        environment = {"PATH": scratch, "HEADRACE_APT_PATIENCE": str(patience)}
        result = subprocess.run(
            [SETUP, "python"], cwd=folder, env=environment, capture_output=True, text=True
        )
        return result.returncode, " ".join((folder / "calls").read_text().split()), result.stderr


class Setup(unittest.TestCase):
    def test_waits_for_the_lock_of_the_lists_and_for_that_of_dpkg(self) -> None:
        status, calls, said = setup([LISTS, LISTS, "", DPKG, ""])
        self.assertEqual(
            (status, calls), (0, "update sleep update sleep update install sleep install")
        )
        self.assertEqual(said.count("Waiting"), 2)

    def test_gives_up_in_the_end_and_names_the_lock(self) -> None:
        status, calls, said = setup(["", DPKG], patience=0)
        self.assertEqual((status, calls), (1, "update install"))
        self.assertIn("lock-frontend", said)

    def test_does_not_try_again_after_another_failure(self) -> None:
        denied = (
            "E: Could not open lock file /var/lib/apt/lists/lock - open (13: Permission denied)"
        )
        status, calls, said = setup([denied])
        self.assertEqual((status, calls), (1, "update"))
        self.assertIn(denied, said)


unittest.main()
