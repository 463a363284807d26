"""Runs ONNX's own node cases, but for those with a tensor of a type that Headrace lacks.

It fails if a case fails that known_failures.txt does not list, or for another reason than the one
listed there, or passes though it is listed.
"""

import argparse
import collections
import ctypes
import fnmatch
import logging.handlers
import re
import sys
import warnings
from functools import partial
from pathlib import Path

import headrace.onnxruntime
import numpy as np
import onnx
from headrace import backend
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

TYPES = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16}


def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


def has_our_elements(declared):
    kind = declared.WhichOneof("value")
    if kind == "tensor_type":
        return declared.tensor_type.elem_type in TYPES
    inner = getattr(declared, kind)
    return has_our_elements(inner.value_type if kind == "map_type" else inner.elem_type)


def is_eligible(case):
    return all(
        has_our_elements(v.type) for v in [*case.model.graph.input, *case.model.graph.output]
    )


def as_value(value):
    if isinstance(value, list):
        return [as_value(each) for each in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value if value is None or isinstance(value, dict) else np.asarray(value)


def assert_similar(expected, found, atol):
    if isinstance(expected, list):
        assert isinstance(found, list | tuple) and len(found) == len(expected), f"got {found!r}"
        for pair in zip(expected, found, strict=True):
            assert_similar(*pair, atol)
    elif expected is None or found is None:
        assert found is expected, f"expected {expected!r}, got {found!r}"
    elif expected.dtype.kind in "OU":
        assert found.tolist() == expected.tolist(), f"expected {expected!r}, got {found!r}"
    else:
        Runner.assert_similar_outputs([expected], [found], rtol=1e-3, atol=atol)


def failure_of(case, prepare):
    """Why the case fails, or None."""
    try:
        run = prepare(case.model)
        for inputs, expected in case.data_sets:
            feeds = dict(
                zip((v.name for v in case.model.graph.input), map(as_value, inputs), strict=True)
            )
            assert_similar(as_value(list(expected)), run(feeds), case.atol)
    except Exception as error:
        return " ".join([f"{type(error).__name__}:", *str(error).split()])[:1000]
    return None


def without_ranks(model):
    """A copy whose inputs may have any shape."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for value in copy.graph.input:
        if value.type.HasField("tensor_type"):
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


def run_on_bytes(runtime, session, feeds):
    """ONNX Runtime's `run` takes only NumPy's own types, though it computes in others."""
    values = {}
    for name, array in feeds.items():
        tensor = onnx.numpy_helper.from_array(array)
        values[name] = runtime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
        assert values[name].tensor_size_in_bytes() == len(tensor.raw_data)
        ctypes.memmove(values[name].data_ptr(), tensor.raw_data, len(tensor.raw_data))
    results = []
    for value in session.run_with_ort_values(None, values):
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
        results.append(as_value(tensor))
    return results


def count_passes(cases):
    """Prints how many cases each runtime passes through ONNX Runtime's Python interface."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    for name, runtime in [("Headrace", headrace.onnxruntime), ("ONNX Runtime", onnxruntime)]:

        def prepare(model, runtime=runtime):
            session = runtime.InferenceSession(model.SerializeToString())
            ports = [*model.graph.input, *model.graph.output]
            last_of_numpy = onnx.TensorProto.COMPLEX128
            if any(port.type.tensor_type.elem_type > last_of_numpy for port in ports):
                return partial(run_on_bytes, runtime, session)
            return partial(session.run, None)

        passed = [case for case in cases if failure_of(case, prepare) is None]
        print(
            f"{name} passes {len(passed)} of {len(cases)}, and "
            f"{sum(map(is_eligible, passed))} of the {sum(map(is_eligible, cases))} of our types"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", action="store_true", help="count all cases, beside ONNX Runtime")
    arguments = parser.parse_args()
    cases = [case for case in all_cases() if fnmatch.fnmatch(case.name, arguments.pattern)]
    assert cases, "no case matches"
    if arguments.peer:
        return count_passes(cases)
    cases = list(filter(is_eligible, cases))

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
