"""Writes the fuzzer's first inputs into a folder for each reader of exercise.hpp."""

import io
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import operator_seeds
from onnx import TensorProto, helper, numpy_helper

sys.path.append(str(Path(__file__).resolve().parents[1] / "onnx"))
from graph_steps import make_graph

# By their numbers in TensorProto.DataType.
PLAIN_TYPES = [*range(1, 8), *range(9, 14), TensorProto.BFLOAT16]
SMALL_TYPES = range(TensorProto.FLOAT8E4M3FN, TensorProto.INT2 + 1)
# The file that lies beside a model of the reader "external".
EXTERNAL_FILE, EXTERNAL_BYTES = "weights", 256

SEQUENCES = """
<ir_version: 10, opset_import: ["": 21]>
g (float[n, 2] x, int64 at) => (y, z, has) <int64 count = {3}, bool yes = {1}> {
    rows = SplitToSequence <keepdims = 0> (x)
    more = Loop(count, yes, rows) <body = b (int64 i, bool c, seq(float[]) s) => (bool d, t) {
        d = Identity(c)
        first = SequenceAt(s, at)
        t = SequenceInsert(s, first)
    }>
    fewer = SequenceErase(more, at)
    z = SequenceMap(fewer) <body = e (float[] row) => (r) { r = Neg(row) }>
    y = ConcatFromSequence <axis = 0, new_axis = 1> (z)
    maybe = Optional(z)
    has = OptionalHasElement(maybe)
}
"""

NESTED = """
<ir_version: 10, opset_import: ["": 21, "own": 1]>
g (float[n, 2] x) => (float[n, 2] y, float[] all) <int64 count = {3}, bool yes = {1}> {
    looped, all = Loop(count, yes, x) <body = b (int64 i, bool c, float[] s) => (bool d, t, u) {
        d = Identity(c)
        t = own.Twice <by = 0.5> (s)
        u = Scan(t) <num_scan_inputs = 1, body = e (float[] row) => (r) { r = Neg(row) }>
    }>
    y = Add(looped, x)
}
<domain: "own", opset_import: ["": 21]>
Twice <by> (a) => (c) {
    b = LeakyRelu <alpha: float = @by> (a)
    c = Add(b, b)
}
"""

CONTAINERS = """
<ir_version: 10, opset_import: ["": 21]>
g (float[2] two) => (seq(float[]) pair, seq(int64[]) none, int64 count) {
    maybe = Optional(two)
    x = OptionalGetElement(maybe)
    pair = SequenceConstruct(x, x)
    none = SequenceEmpty <dtype = 7> ()
    count = SequenceLength(pair)
}
"""

# This one is only loaded: the fuzzer feeds nothing but plain tensors.
CONTAINER_INPUTS = """
<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
g (seq(float[2]) s, optional(float[2]) o, map(string, float[]) named, map(int64, float[]) numbered)
    => (int64 count, optional(float[2]) same, a, b) {
    count = SequenceLength(s)
    same = Identity(o)
    a = ai.onnx.ml.DictVectorizer <string_vocabulary = ["x", "y"]> (named)
    b = ai.onnx.ml.CastMap <map_form = "SPARSE", max_map = 3> (numbered)
}
"""

STRINGS = """
<ir_version: 10, opset_import: ["": 21]>
g (string[2] a, int64[2] n) => (string[] both, string[2] chosen) <string[2] b = {"東京", ""}> {
    both = Concat <axis = 0> (a, b)
    spelled = Cast <to = 8> (n)
    same = Equal(a, spelled)
    other = Constant <value = string {"other"}> ()
    chosen = Where(same, a, other)
}
"""

# An input, and an attribute of one of two functions of the same name.
DEFAULTS = """
<ir_version: 10, opset_import: ["": 21, "own": 1]>
g (float[2] x, float[2] w = {1, 2}) => (y) {
    a = own.Change(x)
    y = own.Change:scaled(a, w)
}
<domain: "own", opset_import: ["": 21]>
Change <by: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @by> (a) }
<domain: "own", overload: "scaled", opset_import: ["": 21]>
Change (a, w) => (b) { b = Mul(a, w) }
"""


def tensors(types):
    """Each type as raw bytes, and in the list that the type has of its own."""
    for number in types:
        array = np.ones((2, 3), helper.tensor_dtype_to_np_dtype(number))
        yield numpy_helper.from_array(array, "x0")
        yield helper.make_tensor("x0", number, array.shape, array.astype(np.float32).ravel())


def holding(tensor):
    model = operator_seeds.node("Cast", 0, to=TensorProto.FLOAT, opset=25)
    model.graph.initializer[0].CopyFrom(tensor)
    return model


def models():
    texts = [NESTED, SEQUENCES, CONTAINERS, CONTAINER_INPUTS, STRINGS, DEFAULTS]
    yield from map(onnx.parser.parse_model, texts)
    yield from operator_seeds.models()
    yield from map(holding, tensors([*PLAIN_TYPES, *SMALL_TYPES]))
    with np.errstate(all="ignore"):
        graphs = [make_graph(seed).model() for seed in range(600)]
    yield from (each for each in graphs if each.ByteSize() < 2000)


def external_tensors():
    for number, place in [
        (TensorProto.FLOAT, {"offset": 8, "length": 24}),
        (TensorProto.BOOL, {}),
        (TensorProto.INT4, {"offset": EXTERNAL_BYTES - 3}),
    ]:
        tensor = TensorProto(name="x0", data_type=number, dims=[2, 3], data_location="EXTERNAL")
        for key, value in {"location": EXTERNAL_FILE, **place}.items():
            tensor.external_data.add(key=key, value=str(value))
        yield tensor


def arrays():
    block = np.arange(6).reshape(2, 3)
    codes = ["?", "i1", "i2", ">i4", "i8", "u1", ">u2", "u4", "u8", "f2", ">f4", "f8"]
    yield from (block.astype(code) for code in codes)
    yield from [np.asfortranarray(block), np.array(1, np.float32), np.zeros((0, 2))]


def written(write, *arguments, **options):
    write(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def npy_files():
    for index, array in enumerate(arrays()):
        yield written(np.lib.format.write_array, array, version=(1 + index % 3, 0))
    yield written(np.save, np.ones((2, 3))).replace(b"(2, 3), }", b"(2L, 3L)}")  # Of Python 2.


def npz_files():
    for array in arrays():
        yield written(np.savez, a=array, b=array)
        yield written(np.savez_compressed, array)
    # libzip refuses a name with a control character at first, if it is marked as UTF-8.
    named = {"a": np.ones(2), "é\x01": np.ones(3)}
    yield written(np.savez, **named)
    with patch("zipfile.ZIP64_LIMIT", 0):  # As if every size were too large for 32 bits.
        wide = [written(save, **named) for save in [np.savez, np.savez_compressed]]
    yield from wide


def seeds():
    """The files of each reader."""
    messages = {
        "onnx": models(),
        "external": map(holding, external_tensors()),
        "pb": [*tensors(PLAIN_TYPES), next(external_tensors())],
    }
    files = {name: [each.SerializeToString() for each in some] for name, some in messages.items()}
    return files | {"npy": list(npy_files()), "npz": list(npz_files())}


def main(folder):
    for reader, files in seeds().items():
        (folder / reader).mkdir(parents=True, exist_ok=True)
        for index, contents in enumerate(files):
            (folder / reader / f"{index}.{reader}").write_bytes(contents)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
