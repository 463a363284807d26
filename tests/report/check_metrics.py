"""promtool accepts the metrics of a record with hostile names and many types."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

tools = Path(__file__).parents[2] / "build" / "tools"
promtool = shutil.which("promtool", path=f"{os.environ['PATH']}{os.pathsep}{tools}")
if promtool is None:
    print("Skipped: promtool is not installed")
    sys.exit(0)

with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.argv[1], folder], check=True)
    metrics = Path(folder, "metrics.txt").read_bytes()
assert b"</script>" in metrics
assert b'type="other"' in metrics
assert b'outcome="missed_deadline"} 1' in metrics
subprocess.run([promtool, "check", "metrics"], input=metrics, check=True)
