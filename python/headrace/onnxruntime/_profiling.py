"""A session's profile, recorded by a monitor and written in ONNX Runtime's format."""

import json
import os
import time
from pathlib import Path
from typing import Any

from headrace._core import Context, Monitor, ReportFormat

# ONNX Runtime's own limit.
_MOST_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str, context: Context, provider: str) -> None:
        self.start_ns = time.time_ns()
        self._prefix, self._provider = prefix, provider
        self._monitor = Monitor(max_events=_MOST_EVENTS, calibrate=False)
        self._monitor.add_device(context)
        self.loading = self._monitor.start_operation("session_initialization", context)

    def write(self) -> str:
        """Gives the name of the file."""
        trace = json.loads(self._monitor.analyze().format(ReportFormat.chrome_trace))
        spans = [each for each in trace["traceEvents"] if each["ph"] == "X"]
        events = [self._event(span) for span in sorted(spans, key=lambda span: span["ts"])]
        stem = f"{self._prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}"
        # Several sessions may end their profiles in the same second.
        path, repeat = Path(f"{stem}.json"), 0
        while path.exists():
            path = Path(f"{stem}_{(repeat := repeat + 1)}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            json.dump(events, file)
        return str(path)

    def _event(self, span: dict[str, Any]) -> dict[str, Any]:
        name, category, arguments = span["name"], "Session", span["args"]
        if span["cat"] == "run":
            name, arguments = "model_run", arguments | {"name": name}
        elif "kernel" in arguments.get("details", ()):
            name, category = f"{name}_kernel_time", "Node"
            arguments = arguments | {"op_name": span["cat"], "provider": self._provider}
        times = {key: round(span[key]) for key in ("ts", "dur")}
        where = {"pid": os.getpid(), "tid": span["tid"]}
        return {"cat": category, "name": name, "ph": "X", **where, **times, "args": arguments}
