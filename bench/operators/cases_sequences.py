"""Sequences and optionals, in the patterns that exporters write."""

from collections.abc import Iterator
from functools import partial

import onnx
from vocabulary import HIDDEN, Case, Feeds, Operand, Random, fed, uniform, whole_model


def build(text: str, operands: dict[str, Operand], random: Random) -> tuple[onnx.ModelProto, Feeds]:
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + text)
    return model, {name: operand.make(random) for name, operand in operands.items()}


def written(label: str, operators: str, text: str, **operands: Operand) -> Case:
    return whole_model(label, operators.split(), partial(build, text, operands))


def tensors(count: int, *shape: int) -> Operand:
    return Operand(lambda random: list(uniform(count, *shape).make(random)))  # type: ignore[arg-type,return-value]


def cases() -> Iterator[Case]:
    hidden = uniform(*HIDDEN)
    yield written(
        "SplitToSequence and SequenceAt",
        "SplitToSequence SequenceAt",
        """g (float[b, n, 1024] x) => (y) <int64 width = {512}, int64 a = {0}, int64 b = {1}> {
            s = SplitToSequence<axis = -1>(x, width)
            left = SequenceAt(s, a)
            right = SequenceAt(s, b)
            y = Mul(left, right)
        }""",
        x=hidden,
    )
    yield written(
        "SplitToSequence into 128 outputs",
        "SplitToSequence",
        "g (float[b, n, w] x) => (seq(float[]) s) { s = SplitToSequence<axis = 1>(x) }",
        x=hidden,
    )
    yield written(
        "SequenceConstruct and ConcatFromSequence",
        "SequenceConstruct ConcatFromSequence",
        """g (float[b, n, w] x, float[b, n, w] z) => (y) {
            s = SequenceConstruct(x, z)
            y = ConcatFromSequence<axis = 1>(s)
        }""",
        x=hidden,
        z=hidden,
    )
    yield written(
        "ConcatFromSequence of 64 inputs",
        "ConcatFromSequence",
        "g (seq(float[]) s) => (y) { y = ConcatFromSequence<axis = 0, new_axis = 1>(s) }",
        s=tensors(64, 128, 128),
    )
    yield written(
        "SequenceInsert in a loop of 128 steps",
        "SequenceEmpty SequenceInsert",
        """g (float[b, n, w] x, int64 n) => (y) <bool go = {1}> {
            none = SequenceEmpty()
            all = Loop(n, go, none) <body = f(int64 i, bool c, seq(float[]) s) => (bool d, t) {
                d = Identity(c)
                row = Gather<axis = 1>(x, i)
                squashed = Tanh(row)
                t = SequenceInsert(s, squashed)
            }>
            y = ConcatFromSequence<axis = 1, new_axis = 1>(all)
        }""",
        x=hidden,
        n=fed(128),
    )
    yield written(
        "SequenceErase and SequenceLength",
        "SequenceErase SequenceLength",
        """g (seq(float[]) s, int64 p) => (seq(float[]) t, int64 n) {
            t = SequenceErase(s, p)
            n = SequenceLength(t)
        }""",
        s=tensors(16, 256, 256),
        p=fed(3),
    )
    yield written(
        "SequenceMap over 16 images",
        "SequenceMap",
        """g (seq(float[]) s) => (seq(float[]) t) {
            t = SequenceMap(s) <body = f(float[] x) => (float[] y) { y = Sigmoid(x) }>
        }""",
        s=tensors(16, 256, 256),
    )
    yield written(
        "Optional and its element",
        "Optional OptionalGetElement OptionalHasElement",
        """g (float[b, n, w] x, optional(float[b, n, w]) bias) => (y, has) {
            wrapped = Optional(x)
            has = OptionalHasElement(bias)
            a = OptionalGetElement(wrapped)
            b = OptionalGetElement(bias)
            y = Add(a, b)
        }""",
        x=hidden,
        bias=hidden,
    )
