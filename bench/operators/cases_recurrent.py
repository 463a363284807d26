"""Recurrent layers, large and small, with each of their options."""

from collections.abc import Iterator
from typing import Any

from vocabulary import Case, constant, f32, i8, i32, integers, literal, node, uniform, weights

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(
    operator: str,
    detail: str,
    shape: tuple[int, int, int],
    *,
    ragged: bool = False,
    peepholes: bool = False,
    **attributes: Any,
) -> Case:
    """`shape` is that of the input, whose last size is also the number of units."""
    steps, batch, units = shape
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[operator] * units
    matrix = weights(directions, rows, units)
    lengths = integers(batch, dtype=i32, low=steps // 2, high=steps + 1) if ragged else None
    operands = [uniform(*shape), matrix, matrix, weights(directions, 2 * rows), lengths]
    if peepholes:
        operands += [None, None, weights(directions, 3 * units)]
    return node(operator, detail, *operands, hidden_size=units, **attributes)


def cases() -> Iterator[Case]:
    single, batched, small = (200, 1, 256), (100, 8, 256), (2000, 1, 32)
    for operator in GATES:
        yield layer(operator, "", single)
        yield layer(operator, "of a batch", batched)
        yield layer(operator, "with lengths", batched, ragged=True)
        yield layer(operator, "small", small)
        yield layer(operator, "small, with lengths", small, ragged=True)
    yield layer("GRU", "linear_before_reset", single, linear_before_reset=1)
    yield layer("LSTM", "in both directions", (100, 4, 128), ragged=True, direction="bidirectional")
    yield layer("LSTM", "of one step", (1, 1, 128))
    yield layer("LSTM", "small, with peepholes and clip", small, peepholes=True, clip=3.0)
    yield layer("LSTM", "small, hard gates", small, activations=["HardSigmoid", "Tanh", "Tanh"])
    yield layer("RNN", "small, with ReLU", small, activations=["Relu"])

    matrix = constant(integers(1, 256, 1024, dtype=i8, low=-60, high=60))
    ranges = [literal([0.001], f32), literal([0], i8)] * 2
    operands = [uniform(*single), matrix, matrix, weights(1, 2048), None, None, None, None, *ranges]
    # The two runtimes round the state to bytes in different ways.
    yield node("com.microsoft.DynamicQuantizeLSTM", "", *operands, hidden_size=256, tolerance=5e-2)
