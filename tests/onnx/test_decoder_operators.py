"""ONNX Runtime's operators for language models, against their formulas in float64."""

import headrace
import numpy as np
import pytest
from node_models import Fed, one_node
from quantized_models import i32
from text_models import check, f16, f32, f64, load, normal

MS = "com.microsoft."
HEADS, KEY_HEADS, DEPTH = 4, 2, 16
ANGLES = np.arange(64)[:, None] * 0.7 ** np.arange(DEPTH // 2)
COS, SIN = f32(np.cos(ANGLES)), f32(np.sin(ANGLES))


def rms(x, gain, epsilon):
    return f64(x) / np.sqrt(np.mean(f64(x) ** 2, -1, keepdims=True) + epsilon) * gain


def rotate(x, position, half=DEPTH // 2, interleaved=False):
    first = slice(0, 2 * half, 2) if interleaved else slice(0, half)
    second = slice(1, 2 * half, 2) if interleaved else slice(half, 2 * half)
    y, cos, sin = f64(x).copy(), COS[position, :half], SIN[position, :half]
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., first] * sin + x[..., second] * cos
    return y


def first_kept(length, capacity, window):
    dropped = capacity - window + 1
    return -(-max(length - capacity, 0) // dropped) * dropped


def group_attention(
    pasts,
    length,
    capacity,
    packed=False,
    dtype=f32,
    half=0,
    fresh=None,
    turns=None,
    bias=None,
    sinks=None,
    gains=None,
    **attributes,
):
    """The node, and its three results. Row b has `pasts[b]` tokens before the new ones."""
    batch, total = len(pasts), max(pasts) + length
    window, cap = attributes.get("local_window_size", 10**6), attributes.get("softcap", 0)
    evicts = attributes.get("sliding_window_cache", 0)
    q, k, v = (
        dtype(normal(batch, length, heads, DEPTH, seed=seed))
        for seed, heads in enumerate([HEADS, KEY_HEADS, KEY_HEADS])
    )
    history = dtype(normal(2, batch, total, KEY_HEADS, DEPTH))
    # What lies past a row's length must not matter.
    past = np.full((2, batch, KEY_HEADS, capacity, DEPTH), np.nan, dtype)
    present = np.zeros((2, batch, KEY_HEADS, capacity if evicts else max(capacity, total), DEPTH))
    y = np.zeros((batch, length, HEADS, DEPTH))
    counts = fresh or [length] * batch
    for row, (start, count) in enumerate(zip(pasts, counts, strict=True)):
        cache, end = f64(history[:, row, : start + count]), start + count
        old, new = (first_kept(each, capacity, window) if evicts else 0 for each in (start, end))
        past[:, row, :, : start - old] = cache[:, old:start].swapaxes(1, 2)
        queries = []
        for step in range(count):
            pair = [q[row, step], k[row, step]]
            if gains is not None:
                pair = [rms(x, gain, 1e-6) for x, gain in zip(pair, gains, strict=True)]
            turn = start + step if turns is None else turns[row, step]
            interleaved = attributes.get("rotary_interleaved", 0)
            query, key = (rotate(x, turn, half, interleaved) for x in pair)
            cache[:, start + step] = key, v[row, step]
            queries.append(query)
        present[:, row, :, : end - new] = cache[:, new:].swapaxes(1, 2)
        for step, query in enumerate(queries):
            last = start + step + 1 if attributes.get("causal", 1) else end
            seen = slice(max(last - window, 0), last)
            keys, values = np.repeat(cache[:, seen], HEADS // KEY_HEADS, 2)
            scores = np.einsum("hd,khd->hk", query, keys) * attributes.get("scale", DEPTH**-0.5)
            scores = cap * np.tanh(scores / cap) if cap else scores
            weights = np.exp(scores + (0 if bias is None else bias[0, :, step, seen]))
            extra = attributes.get("smooth_softmax", 0) if sinks is None else np.exp(sinks)
            y[row, step] = (
                np.einsum("hk,khd->hd", weights, values) / (weights.sum(1) + extra)[:, None]
            )

    flat = [each.reshape(batch, length, -1) for each in (q, k, v)]
    node = one_node(
        MS + "GroupQueryAttention",
        *([Fed(np.concatenate(flat, -1)), None, None] if packed else map(Fed, flat)),
        *map(Fed, past),
        Fed(i32(pasts) + i32(counts) - 1),
        Fed(i32(total)),
        *(dtype(table[:, :half]) if half else None for table in (COS, SIN)),
        turns,
        bias,
        sinks,
        None,
        None,
        *([None, None] if gains is None else gains),
        None if fresh is None else Fed(i32(fresh)),
        outputs=3,
        num_heads=HEADS,
        kv_num_heads=KEY_HEADS,
        do_rotary=int(half > 0),
        **attributes,
    )
    return node, [y.reshape(batch, length, -1), *present]


FEATURES = {
    "plain": {},
    "packed": {"packed": True, "half": 8},
    "partial_rotary": {"half": 4, "rotary_interleaved": 1},
    "window": {"local_window_size": 3, "scale": 0.4},
    "softcap": {"softcap": 0.7},
    "smooth": {"smooth_softmax": 1},
    "sinks": {"sinks": normal(HEADS), "softcap": 2.0},
    "norms": {"gains": normal(2, DEPTH), "half": 8, "packed": True},
    "both_ways": {"causal": 0},
}
CACHES = {
    "first_prompt": ([0, 0], 5, 0),
    "growing": ([6], 1, 6),
    "later_prompt": ([6], 3, 6),
    "fixed_prompt": ([0], 5, 12),
    "fixed_and_ragged": ([6, 2], 1, 12),
}


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("feature", FEATURES)
def test_group_query_attention(feature, cache):
    node, expected = group_attention(*CACHES[cache], **FEATURES[feature])
    check(*node, *expected, atol=2e-5)


@pytest.mark.parametrize("length", [1, 3])
def test_group_query_attention_takes_positions_and_a_bias(length):
    turns, bias = np.array([[9, 4, 30][:length]]), normal(1, HEADS, length, 4 + length)
    node, expected = group_attention([4], length, 8, half=8, turns=turns, bias=bias)
    check(*node, *expected, atol=2e-5)


@pytest.mark.parametrize(("past", "length"), [(0, 3), (0, 11), (5, 1), (6, 1), (9, 4), (14, 1)])
def test_a_cache_of_a_windows_size_evicts(past, length):
    options = {"half": 8, "local_window_size": 4, "sliding_window_cache": 1}
    node, expected = group_attention([past], length, 6, **options)
    check(*node, *expected, atol=2e-5)


def test_padded_chunks_append_only_their_own_tokens():
    (model, feeds), (y, *present) = group_attention([3, 5], 4, 12, half=8, fresh=[4, 2])
    actual, *caches = load(model).run(None, feeds)
    np.testing.assert_allclose(actual[0], y[0], atol=2e-5)
    np.testing.assert_allclose(actual[1, :2], y[1, :2], atol=2e-5)
    np.testing.assert_allclose(caches, present, atol=2e-5)


def test_group_query_attention_in_f16():
    node, expected = group_attention([6], 2, 8, packed=True, half=8, dtype=f16)
    check(*node, *expected, atol=6e-3)


@pytest.mark.parametrize("last", [-2, 7])
def test_a_length_outside_the_cache_fails_the_run(last):
    (model, feeds), _ = group_attention([6], 1, 6)
    with pytest.raises(headrace.InvalidArgumentError, match="GroupQueryAttention"):
        load(model).run(None, feeds | {"x5": i32([last])})


@pytest.mark.parametrize(
    ("attributes", "name"),
    [
        ({"qk_output": 1}, "qk_output"),
        ({"k_quant_type": "PER_TENSOR"}, "quantised cache"),
        ({"novel": 1}, "novel"),
    ],
)
def test_what_group_query_attention_lacks_is_refused_by_name(attributes, name):
    (model, _), _ = group_attention([0], 1, 0, **attributes)
    with pytest.raises(headrace.UnsupportedError, match=name):
        load(model)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("form", ["packed", "heads_first", "partial"])
@pytest.mark.parametrize("positions", [[5], [[3, 9, 1], [0, 1, 2]]])
def test_rotary_embedding(interleaved, form, positions):
    x, half = normal(2, 3, HEADS, DEPTH), 2 if form == "partial" else 8
    turns = np.broadcast_to(positions if len(positions) == 2 else np.arange(5, 8), (2, 3))
    y = rotate(x, turns[..., None], half, interleaved)
    x, y = (
        each.swapaxes(1, 2) if form == "heads_first" else each.reshape(2, 3, -1) for each in (x, y)
    )
    sizes = {"num_heads": HEADS, "rotary_embedding_dim": 4} if form == "partial" else {}
    inputs = Fed(x), Fed(positions), COS[:, :half], SIN[:, :half]
    check(
        *one_node(MS + "RotaryEmbedding", *inputs, interleaved=interleaved, **sizes), y, atol=1e-5
    )


def test_the_simplified_norm():
    x, gain = normal(2, 3, 20) * 1e-2, normal(20)
    node = one_node("SimplifiedLayerNormalization", Fed(x), gain, outputs=2)
    inverse = 1 / np.sqrt(np.mean(f64(x) ** 2, -1, keepdims=True) + 1e-5)
    check(*node, rms(x, gain, 1e-5), inverse, rtol=1e-5)


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("skip_shape", [(2, 3, 20), (3, 20)])
def test_skip_norms_add_their_bias_first_and_give_the_sum(centred, skip_shape):
    # So small that the usual epsilon of 1e-5 would show.
    x, skip, bias = (
        normal(*shape, seed=seed) * 1e-3
        for seed, shape in enumerate([(2, 3, 20), skip_shape, (20,)])
    )
    gain, shift = normal(2, 20)
    total = f64(x) + skip + bias
    y = rms(total - centred * total.mean(-1, keepdims=True), gain, 1e-12) + centred * shift
    name = "SkipLayerNormalization" if centred else "SkipSimplifiedLayerNormalization"
    model, feeds = one_node(MS + name, Fed(x), Fed(skip), gain, *[shift] * centred, bias, outputs=4)
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    check(model, feeds, y, total, rtol=1e-4, atol=1e-6)


def test_the_gelu_forms():
    x, bias = f64(normal(3, 8)), normal(8)
    z = x + bias
    fast = z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))
    check(*one_node(MS + "FastGelu", Fed(f32(x)), bias), fast, atol=1e-6)
    check(*one_node(MS + "QuickGelu", Fed(f32(x))), x / (1 + np.exp(-1.702 * x)), atol=1e-6)
    check(*one_node(MS + "Gelu", Fed(f32([-1, 0, 2]))), [-0.158655, 0, 1.9545], atol=1e-5)
