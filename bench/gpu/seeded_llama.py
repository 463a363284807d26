"""A seeded Llama with 4-bit weights: as a folder in the form that ONNX Runtime GenAI's builder
writes, and as a PyTorch decoder of the same weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper
from torch.nn import functional

BLOCK, EPSILON, CONTEXT = 32, 1e-5, 2048


@dataclass(frozen=True)
class Sizes:
    name: str
    layers: int
    width: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int

    @property
    def depth(self) -> int:
        return self.width // self.heads


@dataclass(frozen=True)
class Matrix:
    codes: NDArray[np.uint8]
    """[columns, blocks, bytes]"""
    scales: NDArray[np.float32]

    def widened(self, device: str) -> Any:
        codes = torch.from_numpy(self.codes).to(device)
        numbers = torch.stack([codes & 15, codes >> 4], -1).flatten(2).float() - 8
        return (numbers * torch.from_numpy(self.scales).to(device)[..., None]).flatten(1)


class Llama:
    """The output layer is also the table of embeddings."""

    def __init__(self, sizes: Sizes):
        self.sizes, self.random = sizes, np.random.default_rng(0)
        projected = (sizes.heads + 2 * sizes.key_heads) * sizes.depth
        self.matrices = {"head": self.matrix(sizes.width, sizes.vocabulary)}
        self.gains = {"head": self.gain()}
        for layer in range(sizes.layers):
            for name, terms, columns in [
                ("qkv", sizes.width, projected),
                ("out", sizes.width, sizes.width),
                ("gate", sizes.width, sizes.inner),
                ("up", sizes.width, sizes.inner),
                ("down", sizes.inner, sizes.width),
            ]:
                self.matrices[f"{name}{layer}"] = self.matrix(terms, columns)
            self.gains |= {f"qkv{layer}": self.gain(), f"gate{layer}": self.gain()}
        angles = np.arange(CONTEXT)[:, None] / 1e4 ** np.arange(0, 1, 2 / sizes.depth)
        self.cosines, self.sines = (turn(angles).astype(np.float32) for turn in [np.cos, np.sin])

    def matrix(self, terms: int, columns: int) -> Matrix:
        """Its scales have 7 bits, so that every weight is exact in f16."""
        shape = (columns, terms // BLOCK)
        words = self.random.bit_generator.random_raw(columns * terms // 16)
        steps = self.random.integers(64, 128, shape) * self.random.choice([-1, 1], shape)
        unit = 2.0 ** round(-np.log2(450 * np.sqrt(terms)))
        return Matrix(words.view(np.uint8).reshape(*shape, -1), (steps * unit).astype(np.float32))

    def gain(self) -> NDArray[np.float32]:
        return (self.random.integers(48, 80, self.sizes.width) / 64).astype(np.float32)


class FolderWriter:
    def __init__(self, llama: Llama, data: BinaryIO):
        self.llama, self.data = llama, data
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, TensorProto] = {}

    def weight(self, name: str, array: NDArray[Any]) -> str:
        if name in self.weights:
            return name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, data_type=kind, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": "model.onnx.data", "offset": self.data.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self.data.write(array.data)
        self.weights[name] = tensor
        return name

    def node(self, op: str, *inputs: str, outputs: list[str] | None = None, **options: Any) -> str:
        name = f"{op}_{len(self.nodes)}"
        outputs = outputs or [name]
        domain, _, op = op.rpartition(".")
        self.nodes.append(helper.make_node(op, inputs, outputs, name, domain=domain, **options))
        return outputs[0]

    def integers(self, value: Any) -> str:
        return self.node("Constant", value=onnx.numpy_helper.from_array(np.array(value, np.int64)))

    def product(self, name: str, x: str, outputs: list[str] | None = None) -> str:
        matrix = self.llama.matrices[name]
        columns, blocks = matrix.scales.shape
        operands = self.weight(name, matrix.codes), self.weight(f"{name}.scales", matrix.scales)
        options = {"K": blocks * BLOCK, "N": columns, "block_size": BLOCK, "accuracy_level": 4}
        return self.node("com.microsoft.MatMulNBits", x, *operands, outputs=outputs, **options)

    def norm(self, name: str, x: str, change: str | None) -> tuple[str, str]:
        """Gives the normalised sum of the two, and the sum."""
        gain = self.weight(f"{name}.gain", self.llama.gains[name])
        if change is None:
            return self.node("SimplifiedLayerNormalization", x, gain, epsilon=EPSILON), x
        outputs = [f"{name}.input", "", "", f"{name}.sum"]
        op = "com.microsoft.SkipSimplifiedLayerNormalization"
        return self.node(op, x, change, gain, outputs=outputs, epsilon=EPSILON), outputs[3]

    def embedding(self) -> str:
        head = self.llama.matrices["head"]
        shape = self.integers([self.llama.sizes.vocabulary, -1])
        table = self.node("Reshape", self.weight("head", head.codes), shape)
        scales = self.weight("head.scales", head.scales)
        op = "com.microsoft.GatherBlockQuantized"
        return self.node(op, table, "input_ids", scales, bits=4, block_size=BLOCK)

    def lengths(self) -> list[str]:
        counts = self.node("ReduceSum", "attention_mask", self.integers([1]), keepdims=0)
        last = self.node("Sub", counts, self.integers([1]))
        total = self.node("Gather", self.node("Shape", "attention_mask"), self.integers(1))
        return [self.node("Cast", each, to=TensorProto.INT32) for each in [last, total]]

    def attention(self, layer: int, qkv: str, lengths: list[str]) -> str:
        llama = self.llama
        past = [f"past_key_values.{layer}.{part}" for part in ["key", "value"]]
        angles = self.weight("cosines", llama.cosines), self.weight("sines", llama.sines)
        return self.node(
            "com.microsoft.GroupQueryAttention",
            *[qkv, "", "", *past, *lengths, *angles],
            outputs=[f"mixed{layer}", f"present.{layer}.key", f"present.{layer}.value"],
            num_heads=llama.sizes.heads,
            kv_num_heads=llama.sizes.key_heads,
            do_rotary=1,
        )

    def model(self) -> onnx.ModelProto:
        sizes, describe = self.llama.sizes, helper.make_tensor_value_info
        x, change, lengths = self.embedding(), None, self.lengths()
        for layer in range(sizes.layers):
            normal, x = self.norm(f"qkv{layer}", x, change)
            mixed = self.attention(layer, self.product(f"qkv{layer}", normal), lengths)
            normal, x = self.norm(f"gate{layer}", x, self.product(f"out{layer}", mixed))
            gate, up = (self.product(f"{name}{layer}", normal) for name in ["gate", "up"])
            inner = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
            change = self.product(f"down{layer}", inner)
        self.product("head", self.norm("head", x, change)[0], ["logits"])

        def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            shape = ["batch", sizes.key_heads, length, sizes.depth]
            return [
                describe(f"{prefix}.{layer}.{part}", TensorProto.FLOAT, shape)
                for layer in range(sizes.layers)
                for part in ["key", "value"]
            ]

        inputs = [
            describe("input_ids", TensorProto.INT64, ["batch", "new"]),
            describe("attention_mask", TensorProto.INT64, ["batch", "total"]),
            *caches("past_key_values", "past"),
        ]
        logits = describe("logits", TensorProto.FLOAT, ["batch", "new", sizes.vocabulary])
        outputs = [logits, *caches("present", "total")]
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, list(self.weights.values()))
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def write_folder(llama: Llama, folder: Path) -> None:
    with (folder / "model.onnx.data").open("wb") as data:
        model = FolderWriter(llama, data).model()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": CONTEXT}))


class TorchDecoder:
    """Has a static KV cache, and as few kernels as PyTorch's operators allow: the projections are
    merged, and the residuals are added by the products."""

    def __init__(self, llama: Llama, device: str, dtype: Any, capacity: int):
        def placed(array: Any) -> Any:
            return torch.as_tensor(array).to(device, dtype)

        sizes = self.sizes = llama.sizes
        self.matrices = {
            name: placed(each.widened(device)) for name, each in llama.matrices.items()
        }
        for layer in range(sizes.layers):
            halves = [self.matrices.pop(f"{name}{layer}") for name in ["gate", "up"]]
            self.matrices[f"gate{layer}"] = torch.cat(halves)
        self.gains = {name: placed(each) for name, each in llama.gains.items()}
        self.cosines = placed(np.hstack([llama.cosines, llama.cosines]))[:, None]
        self.sines = placed(np.hstack([-llama.sines, llama.sines]))[:, None]
        self.masks = placed(torch.full([capacity, capacity], -torch.inf).triu(1))
        self.caches = placed(torch.zeros(sizes.layers, 2, sizes.key_heads, capacity, sizes.depth))

    def project(self, name: str, x: Any) -> Any:
        normal = functional.rms_norm(x, x.shape[1:], self.gains[name], EPSILON)
        return functional.linear(normal, self.matrices[name])

    def logits(self, tokens: Any, positions: Any, folds_heads: bool = True) -> Any:
        """With `folds_heads`, the query heads of one key head pass for more queries. That decides
        which kernel for attention PyTorch takes."""
        sizes, count = self.sizes, len(tokens)
        turned_heads = sizes.heads + sizes.key_heads
        attending = sizes.key_heads if folds_heads else sizes.heads
        x = functional.embedding(tokens, self.matrices["head"])
        cosines, sines = self.cosines[positions], self.sines[positions]
        mask = self.masks[positions].repeat(sizes.heads // attending, 1)[None, None]
        for layer, (keys, values) in enumerate(self.caches):
            heads = self.project(f"qkv{layer}", x).view(count, -1, sizes.depth)
            pairs = heads[:, :turned_heads]
            turned = torch.addcmul(pairs * cosines, pairs.roll(sizes.depth // 2, -1), sines)
            keys.index_copy_(1, positions, turned[:, sizes.heads :].transpose(0, 1))
            values.index_copy_(1, positions, heads[:, turned_heads:].transpose(0, 1))
            queries = (
                turned[:, : sizes.heads].transpose(0, 1).reshape(1, attending, -1, sizes.depth)
            )
            mixed = functional.scaled_dot_product_attention(
                queries, keys[None], values[None], mask, enable_gqa=not folds_heads
            )
            rows = mixed.reshape(sizes.heads, count, -1).transpose(0, 1).reshape(count, -1)
            x.addmm_(rows, self.matrices[f"out{layer}"].T)
            gate, up = self.project(f"gate{layer}", x).chunk(2, -1)
            x.addmm_(functional.silu(gate) * up, self.matrices[f"down{layer}"].T)
        return self.project("head", x)
