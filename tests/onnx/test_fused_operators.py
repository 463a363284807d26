"""The operators that ONNX Runtime's optimisers write."""

import math

import headrace
import numpy as np
import pytest
from node_models import Fed, one_node
from quantized_models import i32
from text_models import build, check, f32, f64, launches, load, normal, softmax

CLOSE = {"rtol": 1e-4, "atol": 2e-5}
BATCH, LENGTH, HEADS, DEPTH = 2, 5, 3, 4
WIDTH = HEADS * DEPTH
X = normal(BATCH, LENGTH, WIDTH)
FLAGS = i32([[1, 1, 1, 0, 0], [0, 1, 1, 1, 1]])
PAIRS = i32(normal(BATCH, LENGTH, LENGTH) > -0.5) | np.eye(LENGTH, dtype=i32)
# Each form of a mask, and the keys that it allows.
MASKS = {
    "none": (None, np.ones((BATCH, 1, 1, LENGTH))),
    "lengths": (i32([3, 5]), (np.arange(LENGTH) < [[3], [5]])[:, None, None]),
    "ends and starts": (i32([3, 5, 0, 1]), FLAGS[:, None, None]),
    "flags": (FLAGS, FLAGS[:, None, None]),
    "pairs": (PAIRS, PAIRS[:, None]),
}


def fused(op, *inputs, **attributes):
    return one_node(f"com.microsoft.{op}", *inputs, **attributes)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def normalized(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def heads(x):
    return f64(x).reshape(BATCH, x.shape[1], HEADS, -1).transpose(0, 2, 1, 3)


def attend(q, k, v, added=0, scale=DEPTH**-0.5):
    joined = (softmax(q @ k.swapaxes(2, 3) * scale + added) @ v).transpose(0, 2, 1, 3)
    return joined.reshape(BATCH, q.shape[2], -1)


def hiding(allowed):
    return np.where(allowed, 0, -10000)


def fed(value):
    return None if value is None else Fed(value)


@pytest.mark.parametrize("form", MASKS)
def test_attention_takes_each_form_of_mask(form):
    (mask, allowed), weights, bias = MASKS[form], normal(WIDTH, 3 * WIDTH) / 3, normal(3 * WIDTH)
    expected = attend(*map(heads, np.split(X @ weights + bias, 3, -1)), hiding(allowed))
    check(*fused("Attention", Fed(X), weights, bias, fed(mask), num_heads=HEADS), expected, **CLOSE)


def test_attention_with_wider_values_a_bias_and_a_scale():
    widths, added = [WIDTH, WIDTH, 2 * WIDTH], normal(1, HEADS, LENGTH, LENGTH)
    weights, bias = normal(WIDTH, 4 * WIDTH) / 3, normal(4 * WIDTH)
    expected = attend(*map(heads, np.split(X @ weights + bias, [WIDTH, 2 * WIDTH], -1)), added, 0.2)
    inputs = Fed(X), weights, bias, None, None, Fed(added)
    model = fused("Attention", *inputs, num_heads=HEADS, qkv_hidden_sizes=widths, scale=0.2)
    check(*model, expected, **CLOSE)


def test_causal_attention_continues_from_its_past():
    weights, bias = normal(WIDTH, 3 * WIDTH) / 3, normal(3 * WIDTH)
    past = normal(2, BATCH, HEADS, 2, DEPTH)
    q, *latest = map(heads, np.split(X @ weights + bias, 3, -1))
    present = np.concatenate([past, latest], 3)
    expected = attend(q, *present, hiding(np.tri(LENGTH, LENGTH + 2, 2)))
    inputs = Fed(X), weights, bias, None, Fed(past)
    model = fused("Attention", *inputs, outputs=2, num_heads=HEADS, unidirectional=1)
    check(*model, expected, present, **CLOSE)


def test_rotary_attention_is_named_as_unsupported():
    model, _ = fused("Attention", Fed(X), normal(WIDTH, 3 * WIDTH), num_heads=HEADS, do_rotary=1)
    with pytest.raises(headrace.UnsupportedError, match="do_rotary"):
        load(model)


@pytest.mark.parametrize("form", ["none", "lengths", "flags", "pairs"])
def test_multi_head_attention_adds_its_bias_first(form):
    (mask, allowed), bias = MASKS[form], normal(3, WIDTH)
    parts = normal(3, BATCH, LENGTH, WIDTH)
    expected = attend(*map(heads, parts + bias[:, None, None]), hiding(allowed))
    model = fused("MultiHeadAttention", *map(Fed, parts), bias.ravel(), fed(mask), num_heads=HEADS)
    check(*model, expected, **CLOSE)


@pytest.mark.parametrize("layout", ["with heads", "packed keys and values", "all packed"])
def test_multi_head_attention_takes_each_layout(layout):
    q, k, v = parts = normal(3, BATCH, LENGTH, WIDTH)
    packed = parts.reshape(3, BATCH, LENGTH, HEADS, DEPTH).transpose(1, 2, 3, 0, 4)
    inputs = {
        "with heads": [q, f32(heads(k)), f32(heads(v))],
        "packed keys and values": [q, packed[:, :, :, 1:]],
        "all packed": [packed],
    }[layout]
    model = fused("MultiHeadAttention", *map(Fed, inputs), num_heads=HEADS)
    check(*model, attend(*map(heads, parts)), **CLOSE)


def test_multi_head_attention_continues_from_its_past():
    parts, past = normal(3, BATCH, LENGTH, WIDTH), normal(2, BATCH, HEADS, 3, DEPTH)
    q, *latest = map(heads, parts)
    present = np.concatenate([past, latest], 3)
    inputs = *map(Fed, parts), None, None, None, *map(Fed, past)
    model = fused("MultiHeadAttention", *inputs, outputs=3, num_heads=HEADS, unidirectional=1)
    check(*model, attend(q, *present, hiding(np.tri(LENGTH, LENGTH + 3, 3))), *present, **CLOSE)


@pytest.mark.parametrize("queries", [1, 3])
def test_a_single_causal_query_sees_all_keys(queries):
    q, k, v = X[:, :queries], *normal(2, BATCH, LENGTH, WIDTH)
    expected = attend(*map(heads, (q, k, v)), hiding(np.tri(queries, LENGTH) + (queries == 1)))
    model = fused("MultiHeadAttention", *map(Fed, (q, k, v)), num_heads=HEADS, unidirectional=1)
    check(*model, expected, **CLOSE)


@pytest.mark.parametrize("has_places", [False, True])
def test_embeddings_are_summed_and_normalised(has_places):
    words, places, segments = (normal(rows, WIDTH) for rows in [11, 8, 2])
    ids, gamma, beta = i32(np.arange(10).reshape(2, 5)), normal(WIDTH), normal(WIDTH, seed=1)
    place_ids = i32([[7, 0, 1, 1, 3]] if has_places else [range(LENGTH)])
    mask = i32([[1, 1, 0, 0, 0], [1] * 5])
    total = words[ids] + places[place_ids] + segments[FLAGS]
    inputs = [Fed(ids), Fed(FLAGS), words, places, segments, gamma, beta, Fed(mask)]
    model = fused("EmbedLayerNormalization", *inputs, *[Fed(place_ids)] * has_places, outputs=3)
    check(*model, normalized(total, -1, 1e-12) * gamma + beta, [2, 5], total, **CLOSE)


@pytest.mark.parametrize(
    ("both_ways", "buckets"),
    [
        (0, [7, 6, 6, 6, 5, 5, 4, 4, 3, 2, 1, 0, 0, 0]),
        (1, [3, 3, 3, 3, 3, 3, 2, 2, 2, 2, 1, 0, 5, 6]),
    ],
)
def test_relative_position_bias_has_t5s_buckets(both_ways, buckets):
    table, attributes = normal(3, 8), {"max_distance": 15, "is_bidirectional": both_ways}
    model, feeds = fused(
        "RelativePositionBias", table.reshape(8, 3), Fed(14), Fed(14), **attributes
    )
    (bias,) = load(model).run(None, feeds)
    assert bias.shape == (1, 3, 14, 14) and bias[0, :, 11].tolist() == table[:, buckets].tolist()


def test_the_forms_of_gelu():
    bias = normal(WIDTH)
    y = f64(X + bias)
    approximate = y * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3))) / 2
    check(*fused("Gelu", Fed(X)), gelu(X), **CLOSE)
    check(*fused("BiasGelu", Fed(X), bias), gelu(y), **CLOSE)
    check(*fused("FastGelu", Fed(X), bias), approximate, **CLOSE)
    check(*fused("QuickGelu", Fed(X)), X / (1 + np.exp(-1.702 * X)), **CLOSE)
    check(*fused("GemmFastGelu", Fed(X), np.eye(WIDTH, dtype=f32), bias), approximate, **CLOSE)
    check(*fused("BiasSplitGelu", Fed(X), bias), y[..., :6] * gelu(y[..., 6:]), **CLOSE)


@pytest.mark.parametrize("flag", ["", "transA", "transB", "transBatchA", "transBatchB"])
def test_fused_matmul_transposes_and_scales(flag):
    operands = {"A": normal(2, 3, 4, 5), "B": normal(2, 3, 5, 6)}
    expected = 0.5 * operands["A"] @ operands["B"]
    if flag:
        moved = operands[flag[-1]]
        operands[flag[-1]] = np.moveaxis(moved, -2, 0) if "Batch" in flag else moved.swapaxes(2, 3)
    flags = {flag: 1} if flag else {}
    check(
        *fused("FusedMatMul", *map(Fed, operands.values()), alpha=0.5, **flags), expected, **CLOSE
    )


def test_fused_gemm_applies_its_activation():
    a, b, c = normal(4, 5), normal(3, 5), normal(3)
    y = 2 * a @ b.T + c
    attributes = {"activation": "LeakyRelu", "activation_alpha": 0.25, "alpha": 2.0, "transB": 1}
    check(*fused("FusedGemm", Fed(a), b, c, **attributes), np.maximum(y, y / 4), **CLOSE)


@pytest.mark.parametrize(
    ("attributes", "activation"),
    [
        ({"activation": "Relu"}, lambda y: np.maximum(y, 0)),
        ({"activation": "Clip", "activation_params": [-1.0, 0.5]}, lambda y: y.clip(-1, 0.5)),
        (
            {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
            lambda y: (0.3 * y + 0.4).clip(0, 1),
        ),
    ],
)
def test_fused_conv_adds_its_residual_before_the_activation(attributes, activation):
    x, weights, bias, residual = normal(1, 3, 4, 4), normal(2, 3), normal(2), normal(1, 2, 4, 4)
    y = np.einsum("nchw,oc->nohw", x, weights) + bias[:, None, None] + residual
    inputs = Fed(x), weights[:, :, None, None], bias, Fed(residual)
    check(*fused("FusedConv", *inputs, **attributes), activation(y), **CLOSE)


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("silu", [0, 1])
def test_group_norm(channels_last, silu):
    x, gamma, beta = normal(2, 3, 4, 6), normal(6), normal(6, seed=1)
    y = normalized(x.reshape(2, 12, 2, 3), (1, 3), 1e-5).reshape(x.shape) * gamma + beta
    y = y / (1 + np.exp(-y)) if silu else y
    x, y = (each if channels_last else each.transpose(0, 3, 1, 2) for each in (x, y))
    attributes = {"groups": 2, "activation": silu, "channels_last": channels_last}
    check(*fused("GroupNorm", Fed(x), gamma, beta, **attributes), y, **CLOSE)


def test_skip_group_norm_also_gives_its_sum():
    x, skip, bias, gamma = normal(2, 3, 4, 6), normal(2, 6), normal(6), normal(6, seed=1)
    total = x + skip[:, None, None] + bias
    y = normalized(total.reshape(2, 12, 3, 2), (1, 3), 1e-5).reshape(x.shape) * gamma + bias
    inputs = Fed(x), gamma, bias, Fed(skip), bias
    check(*fused("SkipGroupNorm", *inputs, outputs=2, groups=3, activation=0), y, total, **CLOSE)


@pytest.mark.parametrize(
    ("theirs", "standard"),
    [
        ("y = com.microsoft.BiasGelu(p, b)", "s = Add(p, b)  y = Gelu(s)"),
        (
            "y = com.microsoft.SkipLayerNormalization(p, x, b, b, b)",
            "s = Add(p, b)  t = Add(s, x)  y = LayerNormalization(t, b, b)",
        ),
    ],
)
def test_a_fused_form_gets_the_kernels_of_the_standard_one(theirs, standard):
    def kernels(nodes):
        text = f"g (float[64, 32] x) => (y) {{ p = MatMul(x, w)  {nodes} }}"
        return [each.kernel for each in launches(build(text, 20, w=normal(32, 32), b=normal(32)))]

    assert kernels(theirs) == kernels(standard)


def test_a_file_for_one_processors_layout_says_how_to_save_it():
    model, _ = one_node("com.microsoft.nchwc.ReorderInput", Fed(normal(1, 16, 2, 2)))
    with pytest.raises(headrace.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        load(model)
