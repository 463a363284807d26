"""The command line, with files as NumPy and ONNX write them."""

import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import run_python

BLOCK = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a model that gives back its inputs. The result has `outputs`, by the inputs' names."""
    folder = tmp_path / "мои данные 数据"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def run(*options, **types):
        def declared(name, dtype):
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            return helper.make_tensor_value_info(name, code, None)

        values = [declared(*each) for each in (types or {"x": np.float32}).items()]
        onnx.save(helper.make_model(helper.make_graph([], "g", values, values)), "m.onnx")
        words = [word for option in options for word in ("--input", option)]
        result = run_python(
            "-m", "headrace", "run", folder / "m.onnx", "--output-dir", "out", *words
        )
        result.outputs = {path.stem: np.load(path) for path in folder.glob("out/*")}
        return result

    return run


def gives(result, **expected):
    assert result.returncode == 0, result.stderr
    for name, array in expected.items():
        np.testing.assert_array_equal(result.outputs[name], array, strict=True)
    return result.stderr


def refusal(result):
    assert (result.returncode, result.stdout, result.outputs) == (1, "", {})
    return result.stderr


@pytest.mark.parametrize("version", [1, 2, 3])
def test_npy_of_each_version_and_order_is_known_by_its_content(run, version):
    with open("é 1.pb", "wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(BLOCK.astype(">f4")), (version, 0))
    assert gives(run("x=é 1.pb"), x=BLOCK) == ""


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_feeds_by_name_and_a_single_array_needs_none(run, save):
    save("one.npz", BLOCK)
    save("all.npz", b=-BLOCK, a=BLOCK, labels=0)
    assert 'all.npz has no array named "x"; it has "b", "a"' in refusal(run("all.npz"))
    gives(run("one.npz"), x=BLOCK)
    gives(run("all.npz", a="f4", b="f4"), a=BLOCK, b=-BLOCK)
    gives(run("a=all.npz", "b=one.npz", a="f4", b="f4"), a=BLOCK, b=BLOCK)


def test_onnx_tensors_are_read_raw_or_listed(run):
    onnx.save_tensor(numpy_helper.from_array(BLOCK, "a"), "input_0.pb")
    onnx.save_tensor(helper.make_tensor("", onnx.TensorProto.INT64, [2], [-1, 2]), "input_1.pb")
    gives(run("input_0.pb", "b=input_1.pb", a="f4", b="i8"), a=BLOCK, b=np.array([-1, 2]))


@pytest.mark.parametrize(
    "values, given, wanted",
    [
        ([0.1, np.nan, -np.inf], "f8", "f4"),
        ([-(2**31)], "i4", "i8"),
        ([2**63 - 1], "u8", "i8"),
        ([2**24, 2**62], "i8", "f4"),
        ([3.0], "f8", "u1"),
        ([0, 1], "i8", "?"),
    ],
)
def test_another_type_is_converted_with_a_note(run, values, given, wanted):
    np.save("x.npy", np.array(values, given))
    assert "converting it" in gives(run("x.npy", x=wanted), x=np.array(values, wanted))


@pytest.mark.parametrize(
    "value, given, wanted",
    [
        (2**31, "i8", "i4"),
        (-1, "i8", "u8"),
        (2**63, "u8", "i8"),
        (2**24 + 1, "i4", "f4"),
        (2**53 + 1, "i8", "f8"),
        (2, "i8", "?"),
        (0.5, "f4", "i8"),
        (np.nan, "f4", "i8"),
        (1e300, "f8", "f4"),
    ],
)
def test_a_conversion_that_would_change_a_value_is_refused(run, value, given, wanted):
    np.save("x.npy", np.array([0, value], given))
    assert f"element 1 is {value}, which" in refusal(run("x.npy", x=wanted))


def test_another_kind_of_file_is_named_for_what_it_is(run):
    with zipfile.ZipFile("checkpoint", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    np.save("objects.npy", np.array([{}]))
    np.savez("objects.npz", np.array([{}]))
    for name, contents in {
        "pointer": b"version https://git-lfs.github.com/spec/v1\n",
        "page": b"\xef\xbb\xbf\r\n<!DOCTYPE html>",
        "old": pickle.dumps(0x1950A86A20F9469CFC6C, 2),
        "pickle": pickle.dumps(BLOCK),
        "text": b"1,2,3\n",
    }.items():
        with open(name, "wb") as file:
            file.write(contents)
    for name, words in {
        "pointer": "but a Git LFS pointer",
        "page": "but a web page",
        "checkpoint": "but a PyTorch checkpoint",
        "old": "but a PyTorch checkpoint",
        "pickle": "but a Python pickle",
        "objects.npy": "pickled objects",
        "objects.npz": "pickled objects",
        "m.onnx": "but an ONNX model",
        "text": "it is not an .npy file, an .npz file or an ONNX tensor\n",
    }.items():
        assert words in refusal(run(name))
