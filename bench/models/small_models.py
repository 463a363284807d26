"""Models that are written here, where the time goes to the runtime rather than to products."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save


class Chain:
    """A graph in which each node takes the one before it."""

    def __init__(self, shape: Sequence[int | str]) -> None:
        self.shape = shape
        self.last = "x"
        self.nodes: list[Any] = []
        self.weights: list[Any] = []

    def then(self, operator: str, *others: Any, **attributes: Any) -> None:
        inputs = [each if isinstance(each, str) else self.constant(each) for each in others]
        name = f"value_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [self.last, *inputs], [name], **attributes))
        self.last = name

    def constant(self, values: Any) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name

    def save(self, path: Path) -> None:
        first, last = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, self.shape)
            for name in ["x", self.last]
        )
        graph = helper.make_graph(self.nodes, "chain", [first], [last], self.weights)
        opsets = [helper.make_opsetid("", 17)]
        save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def write_perceptron(layers: int, width: int, path: Path) -> None:
    generator = np.random.default_rng(0)
    chain = Chain(["batch", width])
    for _ in range(layers):
        weights = generator.normal(0, width**-0.5, (width, width))
        chain.then("Gemm", weights, generator.normal(0, 0.1, width), transB=1)
        chain.then("Tanh")
    chain.save(path)


def write_elementwise_chain(path: Path) -> None:
    chain = Chain(["rows", "columns"])
    steps: list[tuple[Any, ...]] = [
        *[("Mul", 1.5), ("Add", 0.25), ("Sigmoid",), ("Mul", "x"), ("Sub", 0.1), ("Tanh",)],
        *[("Mul", 0.5), ("Exp",), ("Add", "x"), ("Relu",), ("Mul", 0.75), ("Add", 1.0)],
    ]
    for step in steps:
        chain.then(*step)
    chain.save(path)
