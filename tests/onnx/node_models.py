"""Models of one node."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper


class Fed:
    """An input that comes with the run. The model declares its sizes only if it is `sized`."""

    def __init__(self, value: Any, sized: bool = False) -> None:
        self.value = np.asarray(value)
        self.shape = self.value.shape if sized else [None] * self.value.ndim


def one_node(
    op: str, *inputs: Any, outputs: int = 1, **attributes: Any
) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """The model and its feeds. None is an input that is left out, and an array is a weight."""
    names = ["" if each is None else f"x{index}" for index, each in enumerate(inputs)]
    given = {name: each for name, each in zip(names, inputs, strict=True) if name}
    feeds = {name: each.value for name, each in given.items() if isinstance(each, Fed)}
    results = [f"y{index}" for index in range(outputs)]
    domain, _, op = op.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(each.dtype), given[name].shape
            )
            for name, each in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(np.asarray(x), n) for n, x in given.items() if n not in feeds],
    )
    opsets = [helper.make_opsetid("", 25), helper.make_opsetid("com.microsoft", 1)]
    opsets.append(helper.make_opsetid("ai.onnx.ml", 5 if op == "TreeEnsemble" else 4))
    return helper.make_model(graph, opset_imports=opsets, ir_version=13), feeds
