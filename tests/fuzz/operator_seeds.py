"""Models of one node, for the operators that the random graphs leave out."""

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper


def fed(*shape, dtype=np.float32):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def ints(*values):
    return np.array(values, np.int64)


def node(op, *inputs, outputs=1, opset=23, **attributes):
    """A model of one node. A tuple is an input, None is left out, and the rest are weights."""
    named = [("" if each is None else f"x{index}", each) for index, each in enumerate(inputs)]
    results = [f"y{index}" for index in range(outputs)]
    domain, _, op = op.rpartition(".")
    graph = helper.make_graph(
        [helper.make_node(op, [name for name, _ in named], results, domain=domain, **attributes)],
        "",
        [helper.make_tensor_value_info(name, *x) for name, x in named if isinstance(x, tuple)],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            numpy_helper.from_array(np.asarray(x), name)
            for name, x in named
            if name and not isinstance(x, tuple)
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def contrib(op, *inputs, **attributes):
    model = node(f"com.microsoft.{op}", *inputs, **attributes)
    if "opset" in attributes:  # QLinearSoftmax has an attribute of that name.
        model.graph.node[0].attribute.append(helper.make_attribute("opset", attributes["opset"]))
    return model


OF_ONE_FLOAT = """Acos Acosh Asin Asinh Atanh Bernoulli Celu Cos Cosh Dropout Exp Expm1 Flatten Gelu
GlobalAveragePool GlobalLpPool GlobalMaxPool HardSigmoid HardSwish Hardmax IsInf IsNaN Log Log1p
LogCumSumExp LogSoftmax LpNormalization Mish RandomNormalLike RandomUniformLike Reciprocal ReduceL1
ReduceLogSum ReduceLogSumExp ReduceProd ReduceSumSquare Selu Shape Shrink Sign Sin Sinh Size
Softplus Squeeze Swish Tan ThresholdedRelu com.microsoft.Gelu com.microsoft.QuickGelu"""
OF_TWO_FLOATS = """CastLike GeGLU GreaterOrEqual LessOrEqual Mean PRelu Sum SwiGLU
com.microsoft.TransposeMatMul"""


def plain_nodes():
    """The operators that need no attribute."""
    image, flags, words = fed(1, 2, 3, 3), fed(2, 3, dtype=bool), fed(2, 3, dtype=np.int32)
    for ops, inputs in [
        (OF_ONE_FLOAT, [image]),
        (OF_TWO_FLOATS, [image, image]),
        ("Not", [flags]),
        ("And Or Xor", [flags, flags]),
        ("BitwiseNot", [words]),
        ("BitwiseAnd BitwiseOr BitwiseXor", [words, words]),
    ]:
        yield from (node(op, *inputs, opset=29) for op in ops.split())


def single_nodes():
    """The operators that have sizes or attributes."""
    image, matrix, sequence = fed(1, 2, 4, 4), fed(3, 4), fed(3, 1, 2)
    small, scale, zero = fed(2, 2, dtype=np.uint8), np.float32(0.5), np.uint8(1)
    heads, window = fed(1, 2, 3, 4), {"kernel_shape": [2, 2], "strides": [1, 2], "pads": [1] * 4}
    places, tokens = ints(0, 3).reshape(1, 2), [*[fed(1, 3, 4)] * 3, None, *[fed(1, 3, 2)] * 2]
    for op, gates, outputs in [("RNN", 1, 2), ("GRU", 3, 2), ("LSTM", 4, 3)]:
        weights, lengths = ones(1, 2 * gates, 2), np.array([2], np.int32)
        yield node(op, sequence, weights, weights, None, lengths, outputs=outputs, hidden_size=2)
    for mode in ["reflect", "edge", "wrap"]:
        yield node("Pad", matrix, ints(1, 2), None, ints(1), mode=mode)
    for op in ["HannWindow", "BlackmanWindow", "HammingWindow"]:
        yield node(op, 8, periodic=0)
    yield from [
        node("AffineGrid", fed(1, 2, 3), ints(1, 1, 2, 2), align_corners=1),
        node("Attention", heads, heads, heads, None, heads, heads, outputs=3, is_causal=1),
        node("Attention", *[fed(1, 3, 4)] * 3, q_num_heads=2, kv_num_heads=2),
        node("BitCast", matrix, to=6, opset=26),
        node("BitShift", small, zero, direction="LEFT"),
        node("CausalConvWithState", fed(1, 2, 4), ones(2, 1, 3), ones(2), outputs=2, opset=29),
        node("CenterCropPad", matrix, ints(5), axes=[1]),
        node("Col2Im", fed(1, 4, 4), ints(3, 3), ints(2, 2), strides=[1, 1], pads=[0] * 4),
        node("Compress", matrix, ones(3, dtype=bool), axis=0),
        node("Constant", value_floats=[1.0, 2.0]),
        node("Constant", value_int=3),
        node("ConstantOfShape", ints(2, 3)),
        node("Conv", fed(1, 1, 3, 3, 3), ones(1, 1, 2, 2, 2), strides=[1, 1, 1], group=1),
        node("ConvInteger", fed(1, 1, 3, dtype=np.uint8), ones(1, 1, 2, dtype=np.uint8), zero),
        node("ConvTranspose", image, ones(2, 1, 2, 2), output_shape=[5, 5], output_padding=[0, 0]),
        node("CumProd", matrix, 1, opset=26, exclusive=1, reverse=1),
        node("DFT", fed(1, 6, 1), 8, 1, onesided=1),
        node("DeformConv", image, ones(1, 2, 2, 2), fed(1, 8, 3, 3), group=1, offset_group=1),
        node("DepthToSpace", fed(1, 4, 2, 2), blocksize=2),
        node("DequantizeLinear", small, ones(2, 1), axis=1, block_size=2),
        node("Det", fed(2, 3, 3)),
        node("DynamicQuantizeLinear", matrix, outputs=3),
        node("Einsum", matrix, fed(4, 4), equation="...j,jj->..."),
        node("EyeLike", matrix, k=1, dtype=7),
        node("GatherElements", matrix, places, axis=1),
        node("GatherND", image, ints(1).reshape(1, 1), batch_dims=1),
        node("GridSample", image, fed(1, 2, 2, 2), mode="cubic", padding_mode="reflection"),
        node("GroupNormalization", image, ones(2), ones(2), num_groups=2),
        node("GroupedMatMul", matrix, ones(2, 4, 2), ints(0, 1, 1).reshape(3, 1), opset=29),
        node("InstanceNormalization", image, ones(2), ones(2)),
        node("LRN", image, size=3),
        node("LinearAttention", *tokens, outputs=2, opset=27, q_num_heads=2, kv_num_heads=2),
        node("LpPool", image, p=2, **window),
        node("MatMulInteger", small, small, zero, zero),
        node("MaxPool", image, outputs=2, storage_order=1, **window),
        node("MaxUnpool", fed(1, 1, 2), ints(0, 3).reshape(1, 1, 2), kernel_shape=[2], strides=[2]),
        node("MeanVarianceNormalization", image, axes=[0, 2]),
        node("MelWeightMatrix", 4, 16, 8000, np.float32(0), np.float32(4000)),
        node("Multinomial", matrix, sample_size=2, seed=1.0),
        node("NegativeLogLikelihoodLoss", matrix, ints(0, 1, 2), ones(4), reduction="sum"),
        node("NonMaxSuppression", fed(1, 3, 4), fed(1, 1, 3), ints(2), ones(1)),
        node("OneHot", ints(0, 2), 3, ones(2), axis=0),
        node("Pack", small, bits=4, opset=29),
        node("QLinearMatMul", small, scale, zero, small, scale, zero, scale, zero),
        node("QuantizeLinear", matrix, ones(4), ones(4, dtype=np.int8), axis=1),
        node("RMSNormalization", matrix, ones(4), axis=1),
        node("RandomNormal", shape=[2, 3], seed=1.0),
        node("RandomUniform", shape=[2, 3], low=-1.0),
        node("Range", 0, 9, 2),
        node("Resize", image, None, None, ints(1, 2, 2, 7), mode="cubic", antialias=1),
        node("ReverseSequence", matrix, ints(1, 2, 3, 1), batch_axis=1, time_axis=0),
        node("RoiAlign", image, ones(1, 4), ints(0), output_height=2, sampling_ratio=2),
        node("RotaryEmbedding", heads, ones(1, 3, 2), ones(1, 3, 2), rotary_embedding_dim=4),
        node("STFT", fed(1, 8, 1), 2, None, 4),
        node("ScatterElements", matrix, places, ones(1, 2), axis=1, reduction="mul"),
        node("ScatterND", matrix, ints(1).reshape(1, 1), ones(1, 4), reduction="add"),
        node("SoftmaxCrossEntropyLoss", matrix, ints(0, 1, 2), ones(4), ignore_index=1),
        node("SpaceToDepth", image, blocksize=2),
        node("Split", matrix, ints(1, 3), outputs=2, axis=1),
        node("TensorScatter", heads, fed(1, 2, 1, 4), ints(1), opset=24, mode="circular"),
        node("Tile", matrix, ints(2, 1)),
        node("TopK", matrix, ints(2), outputs=2, axis=1),
        node("Trilu", matrix, 1, upper=0),
        node("Unique", matrix, outputs=4, axis=0, sorted=0),
        node("Unpack", small, 4, bits=4, opset=29),
        node("Unsqueeze", matrix, ints(0, -1)),
    ]


def old_nodes():
    """The operators, and the forms of operators, that later opsets lack."""
    image, matrix, line = fed(1, 2, 4, 4), fed(3, 4), {"alpha": 2.0, "beta": 0.5}
    return [
        *(
            node(op, matrix, opset=8, **line)
            for op in ["Affine", "ParametricSoftplus", "ScaledTanh"]
        ),
        node("Add", image, ones(2), opset=6, broadcast=1, axis=1),
        node("Cast", matrix, opset=1, to="INT32"),
        node("Crop", image, opset=8, border=[0, 1, 0, 0], scale=[2, 1]),
        node("DynamicSlice", matrix, ints(1), ints(2), ints(1), opset=9),
        node("ImageScaler", image, opset=8, scale=2.0, bias=[1.0, 2.0]),
        node("Pad", matrix, opset=1, paddings=[0, 1, 2, 0]),
        node("Reshape", matrix, opset=1, shape=[2, -1]),
        node("Scale", matrix, opset=8, scale=2.0),
        node("Scatter", matrix, ints(0, 2).reshape(1, 2), ones(1, 2), opset=10),
        node("Upsample", image, np.float32([1, 1, 2, 2]), opset=9, mode="linear"),
    ]


def quantized_nodes():
    """ONNX Runtime's operators, and the element types that are packed."""

    def octets(*shape):
        return ones(*shape, dtype=np.uint8)

    matrix, rows, ids = fed(2, 20), fed(1, 2, 4, dtype=np.uint8), fed(1, 2, dtype=np.int32)
    pair = np.float32(0.5), np.uint8(1)
    image, small = (fed(1, 2, 4, 4, dtype=np.uint8), *pair), (fed(2, 2, dtype=np.uint8), *pair)
    nibbles, blocks = ones(3, 21, dtype=ml_dtypes.int4), {"K": 20, "N": 3, "block_size": 16}
    for dtype in [ml_dtypes.uint2, ml_dtypes.int4, ml_dtypes.float8_e4m3fn]:
        zeros = ones(3, 2, dtype=dtype)
        yield node("DequantizeLinear", ones(3, 5, dtype=dtype), ones(3, 2), zeros, block_size=3)
        yield node("QuantizeLinear", fed(3, 5), ones(3, 2), zeros, block_size=3)
    for bits in [2, 4, 8]:
        codes = octets(3, 2, 2 * bits), ones(6), octets(3, -(-bits // 4))
        yield contrib("MatMulNBits", matrix, *codes, bits=bits, accuracy_level=4, **blocks)
    filtered = *image, octets(2, 2, 2, 2), *pair, *pair, ones(2, dtype=np.int32)
    tables = octets(3, 4), octets(2, 4), None, octets(4), octets(4)
    lstm = fed(3, 1, 2), octets(1, 2, 8), octets(1, 2, 8), *[None] * 5, *[ones(1), octets(1)] * 2
    attention = rows, octets(4, 12), ones(12), pair[0], ones(12), fed(1, dtype=np.int32), None, None
    yield from [
        node("QLinearConv", *filtered),
        contrib("DequantizeLinear", *small),
        contrib("DynamicQuantizeLSTM", *lstm, outputs=3, hidden_size=2),
        contrib("DynamicQuantizeMatMul", matrix, octets(20, 3), ones(3), octets(3), ones(3)),
        contrib("GatherBlockQuantized", nibbles, ids, ones(3, 2), block_size=16, quantize_axis=1),
        contrib("GatherBlockQuantized", octets(3, 8), ids, ones(3, 1), octets(3, 1), gather_axis=0),
        contrib("MatMulBnb4", matrix, octets(30), ones(4), quant_type=1, **blocks),
        contrib("MatMulIntegerToFloat", rows, octets(4, 3), pair[0], ones(3), pair[1], octets(3)),
        contrib("MatMulNBits", matrix, octets(3, 2, 8), ones(6), octets(3), bits=4, **blocks),
        contrib("NhwcMaxPool", image[0], kernel_shape=[2, 2]),
        contrib("QAttention", *attention, fed(2, 1, 2, 1, 2), outputs=2, num_heads=2),
        contrib(
            "QEmbedLayerNormalization", ids, None, *tables, ids, *[pair[0]] * 5, *[pair[1]] * 5
        ),
        contrib("QGemm", *small, octets(3, 2), *pair, ones(3, dtype=np.int32), *pair, transB=1),
        contrib("QLinearAdd", *small, *small, *pair),
        contrib("QLinearAveragePool", *image, *pair, kernel_shape=[2, 2], channels_last=1),
        contrib("QLinearConcat", *pair, *small, *small, axis=0),
        contrib("QLinearConv", *filtered, channels_last=0),
        contrib("QLinearGlobalAveragePool", *image, *pair, channels_last=1),
        contrib("QLinearLeakyRelu", *small, *pair, alpha=0.25),
        contrib("QLinearMul", *small, *small, *pair),
        contrib("QLinearSigmoid", *small, *pair),
        contrib("QLinearSoftmax", *image, *pair, axis=1, opset=11),
        contrib("QLinearWhere", fed(2, dtype=bool), *small, *small, *pair),
        contrib("QuantizeLinear", matrix, *pair),
    ]


def decoder_nodes():
    rows, cache, angles, gain = fed(1, 2, 16), fed(1, 1, 3, 4), ones(6, 2), ones(16)
    step = rows, None, None, cache, cache, np.int32([3]), np.int32(4), angles, angles
    heads = {"outputs": 3, "num_heads": 2, "kv_num_heads": 1, "do_rotary": 1}
    extras = None, ones(1, 1, 2, 4), ones(2), None, None, ones(4), ones(4), np.int32([1])
    window = {"local_window_size": 2, "sliding_window_cache": 1, "softcap": 2.0}
    return [
        contrib("GroupQueryAttention", *step, **heads, **window),
        contrib("GroupQueryAttention", *step, *extras, **heads),
        contrib("RotaryEmbedding", rows, ints(1), angles, angles, interleaved=1),
        contrib("SkipLayerNormalization", rows, rows, gain, gain, gain, outputs=4),
        contrib("SkipSimplifiedLayerNormalization", rows, rows, gain, outputs=4),
        contrib("FastGelu", rows, gain),
        node("SimplifiedLayerNormalization", rows, gain, outputs=2),
    ]


def fused_nodes():
    rows, image, ids, gain = fed(1, 2, 4), fed(1, 2, 2, 4), fed(1, 2, dtype=np.int32), ones(4)
    past, clip = fed(2, 1, 2, 1, 2), {"activation": "Clip", "activation_params": [0.0, 6.0]}
    return [
        contrib("Attention", rows, ones(4, 12), ones(12), None, past, outputs=2, num_heads=2),
        contrib("BiasAdd", rows, gain, rows),
        contrib("BiasGelu", rows, gain),
        contrib("BiasSplitGelu", rows, gain),
        contrib("EmbedLayerNormalization", ids, ids, *[ones(2, 4)] * 3, gain, gain, ids, outputs=3),
        contrib("FusedConv", image, ones(1, 2, 1, 1), ones(1), **clip),
        contrib("FusedGemm", fed(2, 4), ones(4, 4), gain, activation="Relu"),
        contrib("FusedMatMul", rows, rows, transB=1, transBatchA=0, alpha=0.5),
        contrib("GemmFastGelu", rows, ones(4, 4), gain),
        contrib("GroupNorm", image, gain, gain, groups=2, activation=0),
        contrib("MultiHeadAttention", rows, rows, rows, ones(12), ids, outputs=4, num_heads=2),
        contrib("NhwcConv", image, ones(1, 1, 1, 4)),
        contrib("RelativePositionBias", ones(4, 2), 3, 3, max_distance=8, is_bidirectional=1),
        contrib("SkipGroupNorm", image, gain, gain, fed(1, 4), outputs=2, groups=2, activation=1),
    ]


def classical_nodes():
    def ml(op, *inputs, **attributes):
        return node(f"ai.onnx.ml.{op}", *inputs, **attributes)

    rows, words, two = fed(2, 2), fed(2, dtype=object), [0.5, -1.0]
    labels = {"outputs": 2, "classlabels_strings": ["a", "b"]}
    tests = {"featureids": [1, 0, 0], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    tree = tests | {"treeids": [0] * 3, "nodeids": [0, 1, 2], "values": [0.5] * 3}
    tree = {f"nodes_{name}": each for name, each in tree.items()}
    tree["nodes_modes"] = ["BRANCH_LEQ", "LEAF", "LEAF"]
    leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 1], "weights": two}
    classes, targets = ({f"{p}_{k}": v for k, v in leaves.items()} for p in ["class", "target"])
    newest = {f"nodes_{name}": [0] for name in tests}
    newest |= {"nodes_trueleafs": [1], "nodes_falseleafs": [1], "leaf_targetids": [0]}
    tensors = {"nodes_modes": [np.uint8(6)], "nodes_splits": ones(1), "leaf_weights": ones(1)}
    tensors["membership_values"] = np.float32([1, np.nan])
    newest |= {name: numpy_helper.from_array(np.array(each)) for name, each in tensors.items()}
    machine = {"support_vectors": two * 2, "coefficients": two, "rho": [0.5], "kernel_type": "RBF"}
    chances = {"vectors_per_class": [1, 1], "prob_a": [-1.0], "prob_b": [0.0]}
    return [
        ml("ArrayFeatureExtractor", rows, ints(1)),
        ml("Binarizer", rows, threshold=0.5),
        ml("CategoryMapper", words, cats_strings=["a", "b"], cats_int64s=[1, 2]),
        ml("FeatureVectorizer", rows, rows, inputdimensions=[1, 3]),
        ml("Imputer", rows, imputed_value_floats=two),
        ml("LabelEncoder", words, keys_strings=["a", "b"], values_int64s=[1, 2]),
        ml("LinearClassifier", rows, coefficients=two * 2, intercepts=two, **labels),
        ml("LinearRegressor", rows, targets=2, coefficients=two * 2, intercepts=two),
        ml("Normalizer", rows, norm="L1"),
        ml("OneHotEncoder", words, cats_strings=["a", "b"]),
        ml("SVMClassifier", rows, **machine, **chances, **labels),
        ml("SVMRegressor", rows, n_supports=2, **machine),
        ml("Scaler", rows, offset=two, scale=two),
        ml("TreeEnsemble", rows, tree_roots=[0], n_targets=1, **newest),
        ml("TreeEnsembleClassifier", rows, **tree, **classes, **labels),
        ml("TreeEnsembleRegressor", rows, n_targets=2, **tree, **targets),
        ml("ZipMap", rows, classlabels_int64s=[3, 4]),
    ]


def models():
    families = [plain_nodes, single_nodes, old_nodes, quantized_nodes, decoder_nodes]
    return [model for family in [*families, fused_nodes, classical_nodes] for model in family()]
