"""What a type checker must make of the package. mypy reads this file, and nothing runs it."""

from typing import Any, assert_type

import headrace
import numpy as np
from headrace import ops
from numpy.typing import NDArray


async def use(array: NDArray[np.float32]) -> None:
    context = headrace.Context("cpu")
    stream = context.create_stream(priority=-1)
    graph = headrace.Graph()
    x = graph.placeholder("x", np.float32, ["batch", 2])
    y = assert_type(ops.relu(1 - x @ x), headrace.Value)
    run = graph.compile(context, [y]).run_async(stream, {"x": array})
    assert_type((await run)[y], NDArray[Any])
    assert_type(graph.run({x: run.tensors[y]}, [y])["y"], NDArray[Any])
    assert_type(headrace.from_dlpack(array).shape, tuple[int, ...])
    assert_type(np.from_dlpack(run.tensors[y]).ndim, int)

    session = headrace.InferenceSession("model.onnx", device="cpu")
    assert_type(session.run(None, {"x": array}), list[Any])
    with headrace.ExecutionContext(context) as execution:
        assert_type(await execution.check_health(), headrace.HealthReport)
    stream.enqueue(3)  # type: ignore[arg-type]
