import asyncio
import itertools
import json
import sys
from pathlib import Path

import headrace
import numpy as np
import pytest
from support import PATIENCE, run_script

sys.path.append(str(Path(__file__).resolve().parents[1] / "onnx"))
from decoders import CONTEXT, VOCABULARY, decoder, save
from text_models import build


@pytest.fixture
def folder(tmp_path):
    return save(decoder(), tmp_path, eos_token_id=3)


@pytest.fixture
def chat(folder, context, stream):
    sequence = headrace.load_language_model(folder, context).create_sequence(stream)
    sequence.append([1, 2, 3])
    return sequence


def test_for_and_async_for_give_the_same_tokens(chat):
    async def read(sequence):
        return [token async for token in sequence.generate(max_tokens=6, stop_tokens=[])]

    awaited = asyncio.run(read(chat.copy()))
    first = int(chat.logits().result().argmax())
    tokens = list(chat.generate(max_tokens=6, stop_tokens=[]))
    assert (len(tokens), tokens[0], tokens) == (6, first, awaited)
    assert (chat.tokens().result(), len(chat)) == ([1, 2, 3, *tokens], 9)


def test_by_default_it_stops_at_the_models_end_token(chat):
    tokens = list(chat.generate(temperature=100, seed=2))
    assert tokens.index(3) == len(tokens) - 1


def test_leaving_a_loop_keeps_only_the_tokens_that_it_saw(chat):
    seen = []
    for token in chat.generate(stop_tokens=[]):
        seen.append(token)
        if len(seen) == 2:
            break
    assert chat.tokens().result() == [1, 2, 3, *seen]


def test_a_generation_that_is_kept_or_never_read_goes_on(chat):
    reply = chat.generate(5, stop_tokens=[])
    assert len([*itertools.islice(reply, 2), *reply]) == 5
    chat.generate(4, stop_tokens=[])
    assert len(chat.tokens().result()) == 12


def test_cancelling_the_task_cancels_the_generation(gate, chat):
    reply = chat.generate()

    async def give_up():
        await asyncio.wait_for(anext(reply), 0.01)

    with pytest.raises(TimeoutError):
        asyncio.run(give_up())
    with pytest.raises(headrace.CancelledError):
        reply.next().result(PATIENCE)
    gate.signal(1)
    assert chat.tokens().result() == [1, 2, 3]


def test_a_timeout_ends_the_iteration_with_an_error(gate, chat):
    with pytest.raises(headrace.TimeoutError, match="deadline"):
        list(chat.generate(timeout=0.001))


def test_tokens_are_any_iterable_of_integers_and_nothing_else(chat):
    chat.append(np.array([4, 5], np.int32))
    chat.append(range(2))
    for wrong, words in [
        ("hello", "tokenizer"),
        (b"\1", "tokenizer"),
        ([1.5], "float"),
        ([[1]], "list"),
    ]:
        with pytest.raises(TypeError, match=words):
            chat.append(wrong)
    for wrong in [VOCABULARY, -1, 2**70]:
        with pytest.raises(headrace.InvalidArgumentError, match=f"{wrong}.* out of range"):
            chat.append([0, wrong])
    with pytest.raises(headrace.InvalidArgumentError, match="-1"):
        chat.rewind(-1)
    with pytest.raises(headrace.InvalidArgumentError, match="top_k must not be negative"):
        chat.generate(top_k=-1)
    assert chat.tokens().result() == [1, 2, 3, 4, 5, 0, 1]


def test_the_process_can_exit_in_the_middle_of_a_generation(folder):
    program = f"""
import headrace
chat = headrace.load_language_model({str(folder)!r}).create_sequence()
chat.append([1])
replies = [chat.copy().generate(stop_tokens=[]) for _ in range(200)]
print(next(replies[0]) >= 0)
"""
    done = run_script(program)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")


def test_a_child_forked_in_the_middle_of_a_generation_can_start_its_own(folder):
    program = f"""
import os, headrace
model = headrace.load_language_model({str(folder)!r})
chat = model.create_sequence()
chat.stream.wait(gate := headrace.Signal(), 1)
chat.append([1])
if os.fork() == 0:
    try:
        chat.append([2])
    except headrace.UnavailableError as error:
        print(error)
    own = model.create_sequence()
    own.append([1])
    print(len(list(own.generate(3, stop_tokens=[]))), flush=True)
    os._exit(0)
os.wait()
"""
    done = run_script(program)
    assert done.stdout.endswith("forked; create a new sequence\n3\n"), done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_configuration_reads_the_same_with_a_byte_order_mark_and_crlf(folder, encoding):
    settings = {"name": "Grüße 🙂", "n_positions": 40, "eos_token_id": [5, 6]}
    text = json.dumps(settings, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    (folder / "config.json").write_bytes((mark + text).encode(encoding))
    model = headrace.load_language_model(folder)
    assert (model.context_length, model.end_tokens) == (40, [5, 6])


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("config.json", '{"n_positions": 4', "config.json is damaged.*line 1"),
        ("config.json", "", "config.json is damaged"),
        ("config.json", "[]", "not a JSON object"),
        (
            "config.json",
            '{"n_positions": "many"}',
            'n_positions must be a positive whole number, but is "many"',
        ),
        ("config.json", '{"n_positions": 0}', "n_positions must be"),
        ("config.json", "{}", "set context_length"),
        ("generation_config.json", '{"eos_token_id": [1, "x"]}', "eos_token_id must be"),
        ("genai_config.json", '{"model": 3}', "it has no model.context_length"),
        ("genai_config.json", '{"model": {"context_length": 9}}', "no model.decoder.filename"),
    ],
)
def test_a_damaged_configuration_is_named(folder, name, text, words):
    (folder / name).write_text(text)
    with pytest.raises(headrace.InvalidArgumentError, match=words):
        headrace.load_language_model(folder)


def test_a_hubs_layout_has_the_models_in_a_folder_of_their_own(tmp_path, monkeypatch):
    save(decoder(), tmp_path, "onnx/model_q4.onnx", eos_token_id=1)
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": 2}')
    monkeypatch.chdir(tmp_path / "onnx")
    for path in [
        tmp_path,
        tmp_path / "onnx",
        str(tmp_path / "onnx/model_q4.onnx"),
        "model_q4.onnx",
    ]:
        model = headrace.load_language_model(path)
        assert (model.context_length, model.end_tokens) == (CONTEXT, [2])
    save(decoder(), tmp_path, "onnx/model_fp16.onnx")
    with pytest.raises(headrace.InvalidArgumentError, match=r'"model_fp16.onnx", "model_q4.onnx"'):
        headrace.load_language_model(tmp_path)


def test_a_folder_with_no_decoder_says_what_it_has(tmp_path):
    with pytest.raises(headrace.NotFoundError, match="neither a folder nor a file"):
        headrace.load_language_model(tmp_path / "absent")
    with pytest.raises(headrace.NotFoundError, match="has no decoder"):
        headrace.load_language_model(tmp_path)
    for text, words in [
        ("g (float[2] x) => (y) { y = Relu(x) }", 'no input "input_ids", but "x"'),
        ("g (int64[b, s] input_ids) => (y) { y = Neg(input_ids) }", 'no output "logits"'),
        ("g (int64[b, s] input_ids) => (logits) { logits = Neg(input_ids) }", "KV cache"),
    ]:
        with pytest.raises(headrace.InvalidArgumentError, match=f"not a decoder.*{words}"):
            headrace.load_language_model(save(build(text), tmp_path))
    settings = {"model": {"context_length": 9, "decoder": {"filename": "gone.onnx"}}}
    (tmp_path / "genai_config.json").write_text(json.dumps(settings))
    with pytest.raises(headrace.NotFoundError, match=r'"gone.onnx", which is missing'):
        headrace.load_language_model(tmp_path)
