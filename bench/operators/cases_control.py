"""Control flow, around bodies that do little, so that its own cost shows."""

from collections.abc import Iterator

import onnx
from vocabulary import (
    HIDDEN,
    Case,
    Operand,
    assemble,
    boolean,
    fed,
    literal,
    uniform,
    weights,
    whole_model,
)

BRANCH = """y = If(flag) <
    then_branch = yes () => (float[B, T, C] a) { a = Add(x, x) },
    else_branch = no () => (float[B, T, C] b) { b = Mul(x, x) }>"""
ITERATION = """y = Loop(count, flag, x) <body = step (int64 i, bool go, float[1, 256] h)
    => (bool again, float[1, 256] next) {
        again = Identity(go)
        sums = MatMul(h, w)
        next = Tanh(sums)
    }>"""
RUNNING_SUM = """last, y = Scan(start, x) <num_scan_inputs = 1,
    body = step (float[N] h, float[N] row) => (float[N] next, float[N] shown) {
        next = Add(h, row)
        shown = Relu(next)
    }>"""


def from_text(label: str, text: str, **operands: Operand) -> Case:
    only = onnx.parser.parse_node(text)
    return whole_model(
        label, [only.op_type], lambda random: assemble([only], operands, only.output, random)
    )


def cases() -> Iterator[Case]:
    yield from_text("If", BRANCH, flag=fed(True, boolean), x=uniform(*HIDDEN))
    yield from_text(
        "Loop of 1,000 steps",
        ITERATION,
        count=fed(1000),
        flag=literal(True, boolean),
        x=uniform(1, 256),
        w=weights(256, 256),
    )
    yield from_text("Scan of 1,000 rows", RUNNING_SUM, start=uniform(1024), x=uniform(1000, 1024))
