"""Decoders of one layer, in the forms that exporters give attention and positions."""

import json

import numpy as np
import onnx
from text_models import build, f32, normal

VOCABULARY, CONTEXT, HEADS, KEY_HEADS, DEPTH = 30, 90, 4, 2, 8
WIDTH = HEADS * DEPTH
ANGLES = np.arange(CONTEXT)[:, None] * 0.6 ** np.arange(DEPTH // 2)
WEIGHTS = {
    "words": normal(VOCABULARY, WIDTH),
    "places": normal(CONTEXT, WIDTH),
    "wq": normal(WIDTH, WIDTH) / 5,
    "wk": normal(WIDTH, KEY_HEADS * DEPTH) / 5,
    "wv": normal(WIDTH, KEY_HEADS * DEPTH, seed=1) / 5,
    "head": normal(WIDTH, VOCABULARY) / 5,
    "cos": f32(np.cos(ANGLES)),
    "sin": f32(np.sin(ANGLES)),
    "slopes": f32([0.5, 0.25, 0.125, 0.0625]).reshape(-1, 1, 1),
    "split": [0, 0, -1, DEPTH],
    "joined": [0, 0, WIDTH],
    "owners": [0, 0, 1, 1],
    **{f"i{n}": n for n in [0, 1, 2, 5]},
    **{f"list{n}": [n] for n in [0, 1, 2]},
    **{"zero": f32(0), "lowest": f32(-1e30), "factor": f32(0.3), "cap": f32(1.5)},
}
INPUTS = f"""int64[b, s] input_ids, int64[b, t] attention_mask,
    float[b, {KEY_HEADS}, p, {DEPTH}] past_key, float[b, {KEY_HEADS}, p, {DEPTH}] past_value"""
OUTPUTS = "float[b, s, v] logits, float[b, h, t, d] present_key, float[b, h, t, d] present_value"

# Each part may be replaced by name.
PARTS = {
    "lengths": """
        past_shape = Shape(past_key)
        start = Gather(past_shape, i2)
        ids_shape = Shape(input_ids)
        count = Gather(ids_shape, i1)
        end = Add(start, count)
        numbers = Range(start, end, i1)""",
    "positions": "positions = Unsqueeze(numbers, list0)",
    "embedding": """
        embedded = Gather(words, input_ids)
        placed = Gather(places, positions)
        x = Add(embedded, placed)""",
    "projections": "".join(
        f"""
        {name}0 = MatMul(x, w{name})
        {name}1 = Reshape({name}0, split)
        {name} = Transpose<perm = [0, 2, 1, 3]>({name}1)"""
        for name in "qkv"
    ),
    "cache": """
        keys = Concat<axis = 2>(past_key, k)
        values = Concat<axis = -2>(past_value, v)""",
    "presents": "present_key = Identity(keys) present_value = Identity(values)",
    "distances": """
        key_numbers = Range(i0, end, i1)
        query_numbers = Unsqueeze(numbers, list1)
        back = Sub(query_numbers, key_numbers)
        earlier = GreaterOrEqual(back, i0)""",
    "seen": "seen = Identity(earlier)",
    "products": """
        all_keys = Gather<axis = 1>(keys, owners)
        turned = Transpose<perm = [0, 1, 3, 2]>(all_keys)
        products = MatMul(q, turned)""",
    "scores": "scores = Mul(products, factor)",
    "mixing": """
        masked = Where(seen, scores, lowest)
        weights = Softmax(masked)
        all_values = Gather<axis = 1>(values, owners)
        mixed = MatMul(weights, all_values)""",
    "joining": """
        rows = Transpose<perm = [0, 2, 1, 3]>(mixed)
        change = Reshape(rows, joined)""",
    "head": """
        hidden = Add(x, change)
        logits = MatMul(hidden, head)""",
}


def decoder(inputs=INPUTS, weights=WEIGHTS, **parts):
    body = "\n".join((PARTS | parts).values())
    used = {name: value for name, value in weights.items() if name in body}
    return build(f"g ({inputs}) => ({OUTPUTS}) {{ {body} }}", opset=23, **used)


def save(model, folder, name="model.onnx", **settings):
    """Gives the folder, with the configuration that Optimum puts beside a model."""
    (folder / name).parent.mkdir(exist_ok=True)
    onnx.save(model, folder / name)
    (folder / "config.json").write_text(json.dumps({"n_positions": CONTEXT} | settings))
    return folder
