import shutil
import subprocess
import sys

import pytest
from support import ROOT

# Serve's replicas listen on all interfaces, so they get a network that has only loopback.
ALONE = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_the_example_answers_urgent_and_bulk_requests():
    if not shutil.which("unshare") or subprocess.run([*ALONE, "true"]).returncode != 0:
        pytest.skip("this user cannot make a network namespace")
    command = [*ALONE, sys.executable, ROOT / "examples" / "ray_serve.py"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=220)
    assert result.returncode == 0, result.stderr
    assert "2 process(es)" in result.stdout
