"""A language model gives the logits that its file does when it is run one token at a time."""

import json

import headrace
import numpy as np
import onnx
import pytest
from decoders import CONTEXT, DEPTH, INPUTS, KEY_HEADS, PARTS, VOCABULARY, WEIGHTS, decoder, save
from numpy.testing import assert_allclose
from onnx import helper
from text_models import DEVICE, f32, load

TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, CONTEXT)


def stepwise_logits(model, tokens, chunk=1):
    session, logits = load(model), []
    past = np.zeros((2, 1, KEY_HEADS, 0, DEPTH), f32)
    for start in range(0, len(tokens), chunk):
        ids = tokens[None, start : start + chunk]
        known = {
            "input_ids": ids,
            "attention_mask": np.ones((1, start + ids.size), np.int64),
            "position_ids": np.arange(start, start + ids.size)[None],
            "past_key": past[0],
            "past_value": past[1],
        }
        step, *past = session.run(None, {x.name: known[x.name] for x in session.get_inputs()})
        logits.extend(step[0])
    return np.array(logits)


def open_model(path, **options):
    return headrace.load_language_model(path, headrace.Context(DEVICE), **options)


def check_form(model, folder, reference=None):
    expected = stepwise_logits(reference or model, TOKENS)
    chat = open_model(save(model, folder)).create_sequence()
    for end in [3, 4, 70, CONTEXT]:
        chat.append(TOKENS[len(chat) : end])
        assert_allclose(chat.logits().result(), expected[end - 1], atol=1e-4)


def grouped(tables="cos, sin", before="", weights=WEIGHTS):
    """With a GroupQueryAttention in the place of the nodes that spell it out."""
    parts = dict.fromkeys(PARTS, "") | {"head": PARTS["head"]}
    parts["mixing"] = f"""
        x = Gather(words, input_ids)
        q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
        mask_shape = Shape(attention_mask)
        total = Gather(mask_shape, i1)
        ones = ReduceSum(attention_mask, list1)
        last = Sub(ones, i1)
        {before}
        change, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (q, k, v, past_key, past_value, last, total, {tables})"""
    return decoder(INPUTS, weights | {"sinks": f32([0, 1, 2, -1])}, **parts)


FORMS = {
    "positions_from_the_past": {},
    "positions_as_an_input": {
        "inputs": INPUTS + ", int64[b, s] position_ids",
        "positions": "positions = Identity(position_ids)",
    },
    "positions_of_rank_1": {"positions": "positions = Identity(numbers)"},
    "positions_from_the_mask": {
        "positions": """
            sums = CumSum(attention_mask, i1)
            from = Unsqueeze(start, list0)
            to = Unsqueeze(end, list0)
            counts = Slice(sums, from, to, list1)
            positions = Sub(counts, i1)"""
    },
    "a_window": {"seen": "near = Less(back, i5) seen = And(earlier, near)"},
    "a_window_of_one_key": {"seen": "seen = Equal(back, i0)"},
    "a_softcap": {"scores": "a = Mul(products, factor) b = Tanh(a) scores = Mul(b, cap)"},
    "alibi": {
        "scores": """
            a = Mul(products, factor)
            b = Cast<to = 1>(key_numbers)
            c = Mul(b, slopes)
            scores = Add(a, c)"""
    },
    "the_standard_operator": {
        "cache": "",
        "presents": "",
        "products": "",
        "scores": "",
        "mixing": """mixed, present_key, present_value =
            Attention<is_causal = 1, softcap = 2.0>(q, k, v, , past_key, past_value)""",
    },
    "the_standard_operator_with_a_mask": {
        "seen": "near = Less(back, i5) seen = And(earlier, near)",
        "products": "",
        "scores": "",
        "mixing": "mixed = Attention<scale = 0.2>(q, keys, values, seen)",
    },
    "the_length_through_a_cast": {
        "lengths": "kept = Cast<to = 10>(past_key)" + PARTS["lengths"].replace("past_key", "kept")
    },
    "rotation_by_positions_from_the_past": {
        "cache": "turned_k = RotaryEmbedding(k, cos, sin, positions)"
        + PARTS["cache"].replace(", k)", ", turned_k)")
    },
    "capped_logits": {"head": "h = Add(x, change) raw = MatMul(h, head) logits = Tanh(raw)"},
    "a_batch_of_one": {
        "inputs": INPUTS.replace("[b,", "[1,"),
        "joining": PARTS["joining"].replace("joined", "one_row"),
        "weights": WEIGHTS | {"one_row": [1, -1, 32]},
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_attention_that_is_written_out(form, tmp_path):
    check_form(decoder(**FORMS[form]), tmp_path)


def test_a_window_made_by_dropping_old_keys(tmp_path):
    presents = """
        present_key = Slice(keys, from_end, far, list2)
        present_value = Slice(values, from_end, far, list2)"""
    model = decoder(
        weights=WEIGHTS | {"from_end": [-4], "far": [2**40]},
        presents=presents,
        embedding="x = Gather(words, input_ids)",
    )
    check_form(model, tmp_path)


def test_a_merged_decoder_takes_the_branch_with_a_past(tmp_path):
    model, plain = decoder(), decoder()
    graph = model.graph

    def branch(prefix, source):
        renamed = onnx.compose.add_prefix_graph(
            source.graph, prefix, rename_inputs=False, rename_initializers=False
        )
        return helper.make_graph(renamed.node, prefix, [], renamed.output)

    first = decoder(cache="keys = Identity(k) values = Identity(v)")
    names = [each.name for each in graph.output]
    choice = helper.make_node(
        "If",
        ["use_cache_branch"],
        names,
        then_branch=branch("with_", plain),
        else_branch=branch("first_", first),
    )
    graph.ClearField("node")
    graph.node.append(choice)
    graph.input.append(
        helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    )
    check_form(model, tmp_path, plain)


def test_group_query_attention_with_sinks_and_a_mask_for_padding(tmp_path):
    before = """
        real = Cast<to = 9>(attention_mask)
        row = Where(real, zero, lowest)
        rows = Unsqueeze(row, list1)
        bias = Unsqueeze(rows, list1)"""
    check_form(grouped("cos, sin, , bias, sinks", before), tmp_path)


def test_a_long_sequence_turns_all_its_keys_by_the_second_table(tmp_path):
    before = """
        is_long = Greater(total, i5)
        c, s = If(is_long) <
            then_branch = long () => (a, b) { a = Identity(sin) b = Identity(cos) },
            else_branch = short () => (d, e) { d = Identity(cos) e = Identity(sin) }>"""
    model = grouped("c, s", before)
    chat = open_model(save(model, tmp_path)).create_sequence()
    for end in [4, 5, 6, 20, 5]:
        chat.append(TOKENS[len(chat) : end])
        chat.rewind(end)
        assert_allclose(
            chat.logits().result(), stepwise_logits(model, TOKENS[:end], end)[-1], atol=1e-4
        )


def test_two_rotary_tables_in_one_are_found_by_the_providers_option(tmp_path):
    joined = {
        name: np.concatenate([WEIGHTS[name][:5], WEIGHTS[other]])
        for name, other in [("cos", "sin"), ("sin", "cos")]
    }
    save(grouped(tables="cos, sin", weights=WEIGHTS | joined), tmp_path)
    options = {"provider_options": [{"webgpu": {"multiRotaryCacheConcatOffset": "5"}}]}
    settings = {
        "context_length": 999,
        "decoder": {"filename": "model.onnx", "session_options": options},
    }
    (tmp_path / "genai_config.json").write_text(json.dumps({"model": settings}))
    model = open_model(tmp_path)
    assert model.context_length == CONTEXT
    chat = model.create_sequence()
    for end, tables in [(5, "cos, sin"), (6, "sin, cos")]:
        chat.append(TOKENS[len(chat) : end])
        assert_allclose(
            chat.logits().result(), stepwise_logits(grouped(tables), TOKENS[:end])[-1], atol=1e-4
        )


def test_attention_whose_factors_a_quantiser_has_rounded_is_multiplied_as_floats(tmp_path):
    rounded = """
        a, a_step, a_zero = DynamicQuantizeLinear(q)
        b, b_step, b_zero = DynamicQuantizeLinear(turned)
        sums = MatMulInteger(a, b, a_zero, b_zero)
        wide = Cast<to = 1>(sums)
        step = Mul(a_step, b_step)
        products = Mul(wide, step)"""
    products = PARTS["products"].replace("products = MatMul(q, turned)", rounded)
    check_form(decoder(products=products), tmp_path, decoder())


def test_a_cache_may_have_its_length_before_its_heads(tmp_path):
    cache = """
        longer_keys = Concat<axis = 1>(past_key, k1)
        longer_values = Concat<axis = 1>(past_value, v1)
        keys = Transpose<perm = [0, 2, 1, 3]>(longer_keys)
        values = Transpose<perm = [0, 2, 1, 3]>(longer_values)"""
    inputs = INPUTS.replace(f"{KEY_HEADS}, p,", f"p, {KEY_HEADS},")
    lengths = PARTS["lengths"].replace("i2", "i1")
    check_form(decoder(inputs, cache=cache, lengths=lengths), tmp_path, decoder())


def test_a_context_length_past_the_table_of_positions_is_refused(tmp_path):
    with pytest.raises(
        headrace.InvalidArgumentError, match="no position for a context length of 91"
    ):
        open_model(save(decoder(), tmp_path), context_length=CONTEXT + 1)


def test_quantising_over_all_rows_keeps_sequences_apart(tmp_path):
    head = """
        hidden = Add(x, change)
        bytes, step, middle = DynamicQuantizeLinear(hidden)
        rounded = DequantizeLinear(bytes, step, middle)
        logits = MatMul(rounded, head)"""
    model = open_model(save(decoder(head=head), tmp_path))
    stream, gate = model.context.create_stream(), headrace.Signal()
    stream.wait(gate, 1)
    together = [model.create_sequence(stream) for _ in range(3)]
    for token, chat in enumerate(together):
        chat.append([token])
    gate.signal(1)
    for token, chat in enumerate(together):
        alone = model.create_sequence()
        alone.append([token])
        assert_allclose(chat.logits().result(), alone.logits().result(), atol=1e-5)


REFUSED = {
    "mask that is not causal": {"seen": "odd = Mod(back, i2) seen = Equal(odd, i0)"},
    "window that does not slide": {
        "seen": "a = Div(query_numbers, i5) b = Div(key_numbers, i5) seen = Equal(a, b)"
    },
    "more than a softmax": {
        "mixing": PARTS["mixing"].replace(
            "weights = Softmax(masked)", "shares = Softmax(masked) weights = Sqrt(shares)"
        )
    },
    'input "past_key" is not the past keys': {"mixing": PARTS["mixing"].replace("Softmax", "Relu")},
    "other than through a position": {"positions": "positions = Mod(end, i5)"},
    "combines the positions": {
        "inputs": INPUTS + ", int64[b, s] position_ids",
        "positions": "top = ReduceMax(position_ids) positions = Sub(top, position_ids)",
    },
    'nothing to feed to its input "speaker"': {
        "inputs": INPUTS + ", int64[1] speaker",
        "positions": "positions = Add(numbers, speaker)",
    },
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_a_step_cannot_do_is_refused_by_name(reason, tmp_path):
    with pytest.raises(headrace.UnsupportedError, match=reason):
        open_model(save(decoder(**REFUSED[reason]), tmp_path))


def test_the_context_length_stops_at_the_end_of_the_rotary_table(tmp_path):
    assert open_model(save(grouped(), tmp_path, n_positions=4096)).context_length == CONTEXT
    assert open_model(tmp_path, context_length=20).context_length == 20
    with pytest.raises(headrace.InvalidArgumentError, match=f"is 91.*only {CONTEXT}"):
        open_model(tmp_path, context_length=91)


def test_the_builders_configuration_may_rename_the_inputs(tmp_path):
    model = onnx.compose.add_prefix(grouped(), "my_")
    onnx.save(model, tmp_path / "weights.onnx")
    inputs = {name: "my_" + name for name in ["input_ids", "attention_mask"]}
    names = {"filename": "weights.onnx", "inputs": inputs, "outputs": {"logits": "my_logits"}}
    settings = {"model": {"context_length": 50, "eos_token_id": [3, 4], "decoder": names}}
    (tmp_path / "genai_config.json").write_text(json.dumps(settings))
    loaded = open_model(tmp_path)
    assert (loaded.context_length, loaded.end_tokens, loaded.vocabulary_size) == (
        50,
        [3, 4],
        VOCABULARY,
    )
