"""Seeded random graphs, run optimised and not, and on another device, against ONNX's reference.

The graphs aim at rewrites whose conditions nearly hold, empty tensors, 64-bit integers, NaN and
infinity, old opsets, ties, window edges, blank parts of images, and f16 values that are large on
their way. Nodes come in any order, sizes share names, and outputs may be inputs or constants,
or be listed twice.
"""

import argparse
import sys
import warnings

import numpy as np
import onnx
from graph_steps import make_graph
from headrace import backend


def difference(actual, expected, tolerance):
    """Why they differ, or None. A tensor's errors are measured against its largest value."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
    if expected.dtype.kind != "f":
        same = actual == expected
    else:
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        same = np.isclose(actual, expected, rtol=0, atol=tolerance * (1 + largest), equal_nan=True)
    return None if np.all(same) else f"{actual[~same][:4]} is not {expected[~same][:4]}"


def check(maker, devices):
    model = maker.model()
    feeds = {name: maker.stored(array) for name, array in maker.feeds.items()}
    expected = [maker.stored(maker.values[output.name]) for output in model.graph.output]
    tolerance = max(maker.tolerance, 2e-3 if maker.half else 0)
    for device, optimize in [("cpu", True), ("cpu", False), *((each, True) for each in devices)]:
        try:
            results = backend.prepare(model, device, optimize=optimize).run(feeds)
            faults = [
                f"{output.name}: {why}"
                for output, *pair in zip(model.graph.output, results, expected, strict=True)
                if (why := difference(*pair, tolerance))
            ]
        except Exception as error:
            faults = [repr(error)]
        if faults:
            text = onnx.printer.to_text(model)[:4000]
            return f"on {device}, optimize={optimize}: {faults[0]}\n{text}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--device", action="append", default=[], help="besides the CPU")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    failures = nodes = 0
    for seed in range(arguments.first, arguments.first + arguments.count):
        maker = make_graph(seed)
        nodes += len(maker.nodes)
        if fault := check(maker, arguments.device):
            failures += 1
            print(f"seed {seed} {fault}\n", flush=True)
    print(f"{arguments.count} graphs of {nodes} nodes: {failures} failed")
    assert nodes > arguments.count, "the steps are being refused"
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
