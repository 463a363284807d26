"""Builds an ONNX graph node by node, and has the reference evaluator compute each at once."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator


class UnfitError(Exception):
    """The step does not suit the values that there are."""


class GraphMaker:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.one_of([11, 12, 13, 17, 18, 21, 23])
        self.floats = self.one_of([np.float32] * 3 + [np.float64])
        self.tolerance = 2e-4 if self.floats == np.float32 else 1e-6
        # An f16 graph is worked out in f32, as Headrace must, from inputs that f16 can hold.
        self.half = self.floats == np.float32 and self.chance(0.25)
        self.nodes, self.values, self.feeds, self.constants = [], {}, {}, {}
        # Results that later steps may use, and values that every runtime must get to the last bit.
        # Only those may be rounded or compared.
        self.usable, self.exact = [], set()

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def one_of(self, choices):
        return choices[self.between(0, len(choices) - 1)]

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, rank=None):
        sizes = [1, 2, 2, 3, 3, 4, 5, 8, 17]
        return [
            0 if self.chance(0.02) else self.one_of(sizes)
            for _ in range(self.between(0, 4) if rank is None else rank)
        ]

    def array(self, shape, dtype, tame):
        dtype = np.dtype(dtype)
        array = np.asarray(self.random.integers(-12, 13, shape) / (4 if dtype.kind == "f" else 1))
        array = (
            array > 0
            if dtype.kind == "b"
            else array.astype(np.int64 if dtype.kind != "f" else dtype)
        )
        array = np.asarray(array).astype(dtype)
        if not tame and dtype.kind != "b" and array.size and self.chance(0.15):
            odd = (
                [np.nan, np.inf, -np.inf, -0.0]
                if dtype.kind == "f"
                else [np.iinfo(dtype).max, np.iinfo(dtype).max // 3, np.iinfo(dtype).min + 1]
            )
            array.flat[self.between(0, array.size - 1)] = self.one_of(odd)
        return array

    def stored(self, array):
        """As the model holds it."""
        return array.astype(np.float16) if self.half and array.dtype == np.float32 else array

    def define(self, array, table=None):
        name = f"v{len(self.values)}"
        if table is not None:
            array = self.stored(np.asarray(array)).astype(array.dtype)
        self.values[name] = array
        if table is not None:
            table[name] = array
            self.exact.add(name)
        return name

    def constant(self, value, dtype=np.int64):
        return self.define(np.asarray(value, dtype), self.constants)

    def weight(self, shape):
        return self.define(
            self.array(shape, self.floats, True), self.constants if self.chance(0.8) else self.feeds
        )

    def fresh(self, shape, dtype, tame=False):
        return self.define(
            self.array(shape, dtype, tame), self.feeds if self.chance(0.75) else self.constants
        )

    def pick(self, dtype=None, rank=None, exact=False, tame=False):
        """An earlier result that suits, or a new input. A tame one is finite and small."""

        def suits(name):
            array = self.values[name]
            return (
                (dtype is None or array.dtype == dtype)
                and rank in (None, array.ndim)
                and (not exact or name in self.exact)
                and (not tame or bool(np.all(np.abs(array.astype(np.float64)) < 30)))
            )

        candidates = [name for name in self.usable if suits(name)]
        if candidates and self.chance(0.85):
            return self.one_of(candidates[-3:])
        dtype = dtype or self.one_of(
            [self.floats] * 4 + [np.int64, np.int64, np.int32, np.uint8, np.int8]
        )
        return self.fresh(self.shape(rank), dtype, tame)

    def beside(self, name, tame=False):
        """A value that broadcasts with that one, and may raise its rank."""
        array = self.values[name]
        shape = [size if self.chance(0.6) else 1 for size in array.shape][
            self.between(0, array.ndim) :
        ]
        if len(shape) == array.ndim and self.chance(0.3):
            shape = [self.between(1, 2), *shape]
        return self.fresh(shape, array.dtype, tame)

    def number(self, value):
        """A constant of one element, at times of a rank that a broadcast would pass on."""
        return self.constant(np.full([1] * self.one_of([0, 0, 0, 0, 1, 5]), value), self.floats)

    def node(self, op, inputs, exact=False, outputs=1, expect=None, **attributes):
        """`expect` gives the result where the reference evaluator has only the newest opset's."""
        names = [f"v{len(self.values) + index}" for index in range(outputs)]
        node = helper.make_node(op, inputs, names, **attributes)
        feeds = {name: self.values[name] for name in inputs if name}
        try:
            results = (
                [expect]
                if expect is not None
                else ReferenceEvaluator(node, opsets={"": self.opset}).run(None, feeds)
            )
        except Exception as error:
            raise UnfitError from error
        if any(np.size(result) > 20_000 for result in results):
            raise UnfitError
        self.nodes.append(node)
        for result in results:
            self.usable.append(self.define(np.asarray(result)))
        if exact and all(name in self.exact for name in feeds):
            self.exact.update(names)
        return names[0] if outputs == 1 else names

    def with_axes(self, op, name, axes, since, exact=False, **attributes):
        """For an operator whose axes became an input in that opset."""
        if self.opset >= since:
            return self.node(op, [name, self.constant(axes)], exact, **attributes)
        return self.node(op, [name], exact, axes=axes, **attributes)

    def attempt(self, step):
        """What a step has added before it gives up stays, as the start of a pattern."""
        try:
            step(self)
        except UnfitError:
            return

    def declared(self, name):
        """The name of a free size says nothing, since any two axes may share one."""
        array = self.stored(self.values[name])
        shape = [
            self.one_of([None, "n", "n", "m", "?"]) if self.chance(0.3) else size
            for size in array.shape
        ]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, element, shape)

    def model(self):
        if not self.usable:
            self.usable.append(self.pick())
        read = {name for node in self.nodes for name in node.input}
        outputs = [
            name
            for name in self.values
            if (name in self.usable and name not in read) or self.chance(0.08)
        ]
        while self.chance(0.15):
            outputs.insert(self.between(0, len(outputs)), self.one_of(outputs))
        order = np.arange(len(self.nodes))
        if self.chance(0.4):
            self.random.shuffle(order)
        graph = helper.make_graph(
            [self.nodes[index] for index in order],
            "random",
            [self.declared(name) for name in self.feeds],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [
                numpy_helper.from_array(self.stored(array), name)
                for name, array in self.constants.items()
            ],
        )
        for node in graph.node:
            if self.half and node.op_type == "Cast" and node.attribute[0].i == TensorProto.FLOAT:
                node.attribute[0].i = TensorProto.FLOAT16
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])
