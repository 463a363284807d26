"""Builds networks in QDQ form whose scales are powers of two.

Such a network rounds nowhere but in its QuantizeLinear nodes, so integer kernels must give the very
bytes that its nodes give one by one in f32.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Network:
    def __init__(self, seed, activations=np.uint8, weights=np.int8):
        self.random = np.random.default_rng(seed)
        self.activations, self.weights = activations, weights
        self.nodes, self.constants, self.inputs, self.feeds = [], [], [], {}
        self.scales = {}

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, value, dtype=np.int64):
        name = f"c{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, op, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def codes(self, dtype, shape=(), spread=128):
        middle = np.iinfo(dtype).min + 128
        return self.random.integers(middle - spread, middle + spread, shape).astype(dtype)

    def input(self, shape, declared=None):
        name = f"x{len(self.inputs)}"
        self.feeds[name] = self.random.normal(0, 2, shape).astype(np.float32)
        self.inputs.append(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, declared or shape)
        )
        return self.quantized(name)

    def quantized(self, x, like=None):
        """The floats that are left of x after a round trip through bytes."""
        scale, zero = self.scales.get(like) or (
            2.0 ** self.one_of(-6, -5, -4),
            self.codes(self.activations, spread=60),
        )
        parameters = self.constant(scale, np.float32), self.constant(zero, self.activations)
        name = self.node(
            "DequantizeLinear", self.node("QuantizeLinear", x, *parameters), *parameters
        )
        self.scales[name] = scale, zero
        return name

    def layer(self, x, shape, axis):
        """Dequantised weights that keep the size of x, and a bias."""
        outputs = shape[axis]
        each = self.one_of((), (outputs,))
        power = self.random.integers(0, 2, each) - 7 - int(np.log2(np.prod(shape) / outputs) / 2)
        zero = self.codes(self.weights, each, self.one_of(1, 20))
        if self.one_of(True, False):
            zero = np.full(each, np.iinfo(self.weights).min + 128)
        weights = self.node(
            "DequantizeLinear",
            self.constant(self.codes(self.weights, shape), self.weights),
            self.constant(2.0**power, np.float32),
            self.constant(zero, self.weights),
            axis=axis,
        )
        bias = self.node(
            "DequantizeLinear",
            self.constant(self.random.integers(-9999, 9999, outputs), np.int32),
            self.constant(2.0**power * self.scales[x][0], np.float32),
            axis=0,
        )
        return weights, bias

    def conv(self, x, inputs, outputs, size=(1, 1), group=1, **attributes):
        weights, bias = self.layer(x, (outputs, inputs // group, *size), 0)
        pads = [each // 2 for each in size] * 2
        return self.node("Conv", x, weights, bias, group=group, pads=pads, **attributes)

    def gemm(self, x, inputs, outputs):
        return self.node("Gemm", x, *self.layer(x, (outputs, inputs), 0), transB=1)

    def model(self, *results):
        outputs = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(results)]
        graph = helper.make_graph(self.nodes, "g", self.inputs, outputs, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def random_step(net, x, channels, earlier):
    """A result as high and wide as x, and its channels. `earlier` has those of each value."""
    q, node = net.quantized, net.node
    other, outputs = net.one_of(*earlier), net.one_of(3, 8, 20, 64)
    window = {"kernel_shape": [3, 3], "pads": [1] * 4}

    def moved():
        flipped = node("Transpose", x, perm=[0, 1, 3, 2])
        return node("Transpose", net.one_of(flipped, q(flipped, x), q(flipped)), perm=[0, 1, 3, 2])

    def resampled():
        small = q(node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), x)
        return node("Resize", small, "", net.constant([1, 1, 2, 2], np.float32))

    def padded():
        wide = node(
            "Pad", x, net.constant([0, 0, 1, 0] * 2), net.constant(net.one_of(0, 1.5), np.float32)
        )
        return node("MaxPool", q(wide, x), kernel_shape=[3, 1])

    def residual(activation=None):
        y = net.conv(x, channels, earlier[other], net.one_of((1, 1), (3, 3)))
        y = node("Add", *net.one_of((q(y), other), (other, q(y)), (y, other)))
        return node(activation, y) if activation else y

    def clipped(y):
        return node("Clip", y, *(net.constant(net.one_of(-1, 0.3, 2), np.float32) for _ in "ab"))

    steps = [
        (lambda: net.conv(x, channels, outputs, net.one_of((1, 1), (3, 3), (1, 5))), outputs),
        (lambda: node("Relu", net.conv(x, channels, outputs)), outputs),
        (lambda: clipped(clipped(net.conv(x, channels, outputs))), outputs),
        (lambda: node("Tanh", net.conv(x, channels, outputs)), outputs),
        (lambda: net.conv(x, channels, channels, (3, 3), channels), channels),
        (
            lambda: net.conv(
                x, channels, 2 * channels, (3, 3), channels // 4 if channels % 4 == 0 else 1
            ),
            2 * channels,
        ),
        (
            lambda: net.conv(
                x, channels, channels, (3, 3), channels // 4 if channels % 4 == 0 else 1
            ),
            channels,
        ),
        (residual, earlier[other]),
        (lambda: residual("Relu"), earlier[other]),
        (lambda: node("Concat", x, other, axis=1), channels + earlier[other]),
        (lambda: node("Mul", x, q(node("Sigmoid", x))), channels),
        (lambda: node("Mul", x, q(node("GlobalAveragePool", x))), channels),
        (
            lambda: node(
                "Add", x, net.constant(net.random.integers(-9, 9, (channels, 1, 1)) / 8, np.float32)
            ),
            channels,
        ),
        (lambda: node(net.one_of("Relu", "LeakyRelu", "Abs", "Identity"), x), channels),
        (lambda: node("MaxPool", x, **window), channels),
        (lambda: node("AveragePool", x, count_include_pad=net.one_of(0, 1), **window), channels),
        (moved, channels),
        (resampled, channels),
        (padded, channels),
    ]
    make, count = net.one_of(*steps)
    return q(make(), net.one_of(None, None, x)), count


def random_network(seed):
    types = [np.uint8, np.int8]
    net = Network(seed, types[seed % 2], types[seed // 2 % 2])
    channels = net.one_of(3, 8, 20)
    shape = [net.one_of(1, 2), channels, net.one_of(4, 8, 32), net.one_of(4, 16)]
    x = net.input(shape, net.one_of(None, ["n", channels, "h", "w"]))
    earlier = {x: channels}
    for _ in range(8):
        x, channels = random_step(net, x, channels, earlier)
        earlier[x] = channels
    return net.model(x, net.one_of(*earlier)), net.feeds
