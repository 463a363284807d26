"""`python -m headrace.compare`, beside the real ONNX Runtime."""

import re

import numpy as np
import onnx
import pytest
from headrace.compare.agreement import compare
from support import DIGITS, floats, run_python


def run_compare(*arguments):
    return run_python("-m", "headrace.compare", *arguments)


def save(path, text, **options):
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(500, np.float32), "w"))
    onnx.save(model, path, **options)
    return path


def test_a_model_that_agrees_gets_its_error_and_both_times():
    result = run_compare(DIGITS, "--shape", "pixels=5x1x8x8", "--seconds", 0.1)
    assert result.returncode == 0, result.stderr
    assert re.search(r"scores +float32 \[5, 10\] +agrees", result.stdout)
    assert re.search(r"Headrace +[\d.]+ ms\n +ONNX Runtime +[\d.]+ ms", result.stdout)
    assert "first node" not in result.stdout


@pytest.mark.parametrize("before", [0, 1, 6])
def test_the_first_of_two_nodes_that_differ_is_named(tmp_path, before):
    # No two runtimes draw the same random numbers.
    steps = [f"v{step + 1} = Add(v{step}, w)" for step in range(before)]
    text = f"""g (float[500] v0) => (float[500] y) {{
        {" ".join(steps)}
        [first] r = RandomUniformLike(v{before})
        side = Neg(v0)
        [second] s = RandomNormalLike(side)
        y = Sum(r, s, w)
    }}"""
    result = run_compare(
        save(tmp_path / "m.onnx", text, save_as_external_data=True), "--seconds", 0
    )
    assert result.returncode == 1, result.stderr
    assert re.search(r"node +first\n +operator +RandomUniformLike", result.stdout)


def test_a_file_gives_an_input(tmp_path):
    path = save(tmp_path / "m.onnx", "g (int64[2] i) => (float[2] y) { y = Gather(w, i) }")
    np.save(tmp_path / "i.npy", [0, 700])
    result = run_compare(path, "--input", f"i={tmp_path}/i.npy")
    assert result.returncode == 2 and re.search("Headrace cannot run it.*700", result.stderr)


def test_a_model_that_cannot_be_loaded_is_no_traceback(tmp_path):
    result = run_compare(save(tmp_path / "m.onnx", "g (float[1] x) => (y) { y = Strange(x) }"))
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert re.search("Headrace cannot load it.*Strange", result.stderr)


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [
        (floats(np.nan, np.inf, 1), floats(np.nan, np.inf, 1.00001), True),
        (floats(np.nan, 1), floats(0, 1), False),
        (floats(np.inf), floats(-np.inf), False),
        (floats(1), floats(0), False),
        (np.array([1e200]), np.array([2e200]), False),
        (floats(1), floats(1, 1), False),
        (np.array([2**60]), np.array([2**60 + 1]), False),
        ([{"a": 0.5}], [{"a": 0.500001}], True),
        ([{"a": 0.5}, {"a": 0.5}], [{"a": 0.5}, {"b": 0.5}], False),
        (None, floats(), False),
    ],
)
def test_agreement(ours, theirs, agrees):
    assert compare(ours, theirs).agrees == agrees


def test_maps_agree_when_the_table_of_their_scores_does():
    theirs = [{"a": 2.0}, {"a": 1e-4}]
    assert compare([{"a": 2.0}, {"a": 1.01e-4}], theirs).agrees
    assert not compare([{"a": 2.0}, {"a": 1e-2}], theirs).agrees
    assert compare([{"a": 2.0}, {"b": 1e-4}], theirs).text == "the keys differ"
