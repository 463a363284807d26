"""Serves the digit classifier with Ray Serve. Urgent requests overtake bulk ones in each replica.

POST a JSON list of 8x8 images to /urgent or /bulk. Run as a script, it starts a local Ray, sends
both kinds of request at once, and prints the replicas' monitor reports as one. Each of Serve's
replicas also listens on a port of all interfaces, which no setting of Ray's prevents.
"""

import json
import socket
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import headrace
import numpy as np
from headrace.reports import WorkerReport, merge_reports, worker_report
from local_ray import local_ray

DEMO = Path(__file__).resolve().parents[1] / "demo"
PRIORITIES = {"urgent": -1, "bulk": 1}


class Digits:
    """One replica. Its two streams share the model, and the workers that Ray granted it."""

    def __init__(self, model: bytes) -> None:
        from headrace.ray import granted_context

        context = granted_context()
        graph = headrace.load_onnx(model)
        graph.output("digits", headrace.ops.argmax(graph.value("scores"), 1))
        self.model = graph.compile(context, ["digits"])
        self.streams = {
            name: context.create_stream(priority=priority, non_blocking=True, name=name)
            for name, priority in PRIORITIES.items()
        }
        self.monitor = headrace.Monitor(calibrate=False)
        self.monitor.add_device(context)

    async def __call__(self, request: Any) -> Any:
        from starlette.responses import JSONResponse

        stream = self.streams.get(request.url.path.strip("/"))
        if stream is None:
            return JSONResponse({"error": f"the paths are {list(self.streams)}"}, 404)
        try:
            pixels = np.array(await request.json(), np.uint8).reshape(-1, 1, 8, 8)
        except (ValueError, TypeError, OverflowError) as error:
            return JSONResponse({"error": f"expected a list of 8x8 images: {error}"}, 400)
        # Awaiting leaves the replica free to take the next request.
        results = await self.model.run_async(stream, {"pixels": pixels})
        return results["digits"].tolist()

    def report(self) -> WorkerReport:
        return worker_report(self.monitor.analyze())


def post(url: str, images: Any) -> tuple[list[int], float]:
    """The digits, and the milliseconds that they took."""
    body, start = json.dumps(images.tolist()).encode(), time.perf_counter()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, body, timeout=60) as response:
        return json.load(response), (time.perf_counter() - start) * 1e3


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def main() -> int:
    from ray import serve

    port = free_port()
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    # Serve's own queue knows no priorities, so requests should wait in the streams and not there.
    deployment = serve.deployment(
        Digits, num_replicas=2, max_ongoing_requests=64, ray_actor_options={"num_cpus": 1}
    )
    handle = serve.run(deployment.bind((DEMO / "digits.onnx").read_bytes()))

    images, labels = np.load(DEMO / "test_images.npy"), np.load(DEMO / "test_labels.npy")
    with ThreadPoolExecutor(4) as clients:
        bulk = [clients.submit(post, f"http://127.0.0.1:{port}/bulk", images) for _ in range(24)]
        urgent = [post(f"http://127.0.0.1:{port}/urgent", image) for image in images[:24]]
    for name, answers in [("urgent", urgent), ("bulk", [each.result() for each in bulk])]:
        print(f"{len(answers)} {name} requests: median {np.median([a[1] for a in answers]):.1f} ms")
    print(merge_reports(handle.broadcast("report").results()).summary())
    serve.shutdown()

    all_digits = bulk[0].result()[0]
    agree = [digits[0] for digits, _ in urgent] == all_digits[: len(urgent)]
    return 0 if agree and np.mean(all_digits == labels) > 0.97 else 1


if __name__ == "__main__":
    with local_ray(cpus=2):
        sys.exit(main())
