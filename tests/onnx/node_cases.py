"""Runs ONNX's own node cases whose inputs and outputs are tensors of the 13 types.

It fails if a case fails that known_failures.txt does not list, or for another reason than the one
listed there, or passes though it is listed.
"""

import argparse
import collections
import fnmatch
import logging.handlers
import re
import sys
import warnings
from pathlib import Path

import headrace
import numpy as np
import onnx
from headrace import backend
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def eligible_cases():
    for case in all_cases():
        graph = case.model.graph
        tensors = all(v.type.tensor_type.elem_type in TYPES for v in [*graph.input, *graph.output])
        if tensors and not any(node.domain for node in graph.node):
            yield case


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def failure_of(case, prepare):
    """Why the case fails, or None."""
    try:
        run = prepare(case.model)
        for inputs, expected in case.data_sets:
            feeds = dict(
                zip((v.name for v in case.model.graph.input), map(as_array, inputs), strict=True)
            )
            Runner.assert_similar_outputs(
                [as_array(each) for each in expected], run(feeds), rtol=1e-3, atol=case.atol
            )
    except Exception as error:
        return " ".join([f"{type(error).__name__}:", *str(error).split()])[:1000]
    return None


def without_ranks(model):
    """A copy whose inputs may have any shape."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for value in copy.graph.input:
        value.type.tensor_type.ClearField("shape")
    return copy


def known_failures():
    """For each pattern of names, the regular expression that its failures must match."""
    reasons = {}
    for line in Path(__file__).with_name("known_failures.txt").read_text().splitlines():
        if line.startswith("fails with "):
            reason = line.removeprefix("fails with ")
        elif line and not line.startswith("#"):
            reasons[line] = reason
    return reasons


def surprise(failures, reason):
    """What is not as listed, or None. The first failure is that of the optimised run."""
    if reason and failures[0] is None and not re.search(reason, "passes"):
        return "it passes, but is listed as a known failure"
    for way, failure in zip(["", "unoptimised: ", "with unknown ranks: "], failures, strict=False):
        if failure and not (reason and re.search(reason, failure)):
            return way + failure + (f" (it is listed with: {reason})" if reason else "")
    return None


def run_peer(cases):
    import onnxruntime

    def prepare(model):
        session = onnxruntime.InferenceSession(model.SerializeToString())
        return lambda feeds: session.run(None, feeds)

    onnxruntime.set_default_logger_severity(4)
    passed = sum(failure_of(case, prepare) is None for case in cases)
    print(f"ONNX Runtime {onnxruntime.__version__} passes {passed} of {len(cases)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", action="store_true", help="run ONNX Runtime instead")
    arguments = parser.parse_args()
    cases = [case for case in eligible_cases() if fnmatch.fnmatch(case.name, arguments.pattern)]
    assert cases, "no case matches"
    if arguments.peer:
        return run_peer(cases)

    known = known_failures()
    log = logging.handlers.BufferingHandler(capacity=1000)
    logger = logging.Logger("headrace", logging.WARNING)
    logger.addHandler(log)
    headrace.set_logger(logger)
    totals = collections.Counter()
    for case in cases:
        log.flush()
        # On a GPU each new kernel takes long to build, so there it is run only as users would.
        ways = [(case.model, True)]
        if arguments.device == "cpu":
            ways += [(case.model, False), (without_ranks(case.model), True)]
        failures = [
            failure_of(
                case,
                lambda _, model=model, on=optimize: (
                    backend.prepare(model, arguments.device, optimize=on).run
                ),
            )
            for model, optimize in ways
        ]
        reason = next((known[each] for each in known if fnmatch.fnmatch(case.name, each)), None)
        totals["passed"] += failures[0] is None
        totals["fell back"] += any("has no kernel" in each.getMessage() for each in log.buffer)
        if text := surprise(failures, reason):
            print(f"{case.name}: {text}", flush=True)
            totals["unexpected"] += 1
    print(f"onnx {onnx.__version__} on {arguments.device}: {len(cases)} cases, {dict(totals)}")
    return 1 if totals["unexpected"] else 0


if __name__ == "__main__":
    sys.exit(main())
