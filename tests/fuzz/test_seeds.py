"""The fuzzer starts from every operator, and from inputs that its readers accept."""

import io
import zipfile

import headrace
import numpy as np
import onnx
import pytest
import write_seeds

MAX_LEN = 8192  # As in scripts/fuzz.


@pytest.fixture(scope="module")
def seeds():
    return write_seeds.seeds()


def test_no_seed_is_cut_short(seeds):
    assert max(len(each) for files in seeds.values() for each in files) < MAX_LEN


def operators_in(graph):
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}".lstrip(".")
        for attribute in node.attribute:
            yield from operators_in(attribute.g)


def test_every_operator_has_a_seed(seeds):
    models = map(onnx.load_from_string, seeds["onnx"])
    seeded = {name for model in models for name in operators_in(model.graph)}
    assert sorted(set(headrace.onnx_operators()) - seeded) == []


def test_every_model_and_tensor_loads(seeds, tmp_path):
    (tmp_path / write_seeds.EXTERNAL_FILE).write_bytes(bytes(write_seeds.EXTERNAL_BYTES))
    # Python reads a tensor only as a part of a model.
    holders = [write_seeds.holding(onnx.load_tensor_from_string(each)) for each in seeds["pb"]]
    for contents in [*seeds["external"], *(each.SerializeToString() for each in holders)]:
        (tmp_path / "model.onnx").write_bytes(contents)
        headrace.load_onnx(tmp_path / "model.onnx")
    for contents in seeds["onnx"]:
        headrace.load_onnx(contents)


def archive_of(npy_file):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.npy", npy_file)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore:.*created on Python 2")
def test_every_array_loads(seeds, tmp_path):
    # Python reads arrays only as a checkpoint.
    for contents in [*seeds["npz"], *map(archive_of, seeds["npy"])]:
        (tmp_path / "arrays.npz").write_bytes(contents)
        graph = headrace.Graph()
        for name, array in np.load(io.BytesIO(contents)).items():
            graph.variable(name, np.zeros(array.shape, array.dtype.newbyteorder("=")))
        headrace.load_variables(graph, tmp_path / "arrays.npz")
