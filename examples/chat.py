"""Chats with SmolLM2 while urgent embedding requests run on the same cores.

    pip install tokenizers huggingface_hub onnxruntime-genai onnx-ir torch transformers
    python examples/chat.py

The first run downloads both models, and has ONNX Runtime GenAI's builder write SmolLM2 in 4 bits.
Only that step needs the last four packages.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import headrace
import numpy as np
from huggingface_hub import cached_assets_path, hf_hub_download, snapshot_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

CHAT_MODEL, EMBEDDING_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct", "Xenova/all-MiniLM-L6-v2"
SYSTEM_PROMPT = "You are a helpful assistant. Keep your answers short."
QUERY = "Which of my notes mention the meeting about next year's budget?"
LONGEST_REPLY, SECONDS_BETWEEN_QUERIES = 300, 0.02


def built_model() -> Path:
    folder = Path(cached_assets_path("headrace", CHAT_MODEL)) / "int4"
    if not folder.exists():
        print(f"Building {CHAT_MODEL} in {folder}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch) / "model"
            command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4"]
            command += ["-e", "cpu", "-i", snapshot_download(CHAT_MODEL), "-o", str(staged)]
            command += ["-c", f"{scratch}/cache", "--extra_options", "hf_token=false"]
            built = subprocess.run(command, capture_output=True, text=True, check=False)
            if built.returncode != 0:
                sys.exit(built.stderr)
            staged.rename(folder)
    return folder


class Chat:
    """One conversation, in the ChatML format. Earlier turns stay in the sequence's KV cache."""

    def __init__(self, folder: Path, context: headrace.Context) -> None:
        self.model = headrace.load_language_model(folder, context)
        self.sequence = self.model.create_sequence(context.create_stream(non_blocking=True))
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True  # A marker that the user types is only text.
        self.start, self.end = map(self.tokenizer.token_to_id, ["<|im_start|>", "<|im_end|>"])
        self.sequence.append(self.turn("system", SYSTEM_PROMPT))
        self.system_length = len(self.sequence)

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)

    def turn(self, role: str, text: str) -> list[int]:
        return [self.start, *self.encode(f"{role}\n{text}"), self.end, *self.encode("\n")]

    def answer(self, question: str, temperature: float) -> Iterator[str]:
        """Gives a piece of text for each token. It is empty within a character."""
        prompt = [*self.turn("user", question), self.start, *self.encode("assistant\n")]
        if len(self.sequence) + len(prompt) + LONGEST_REPLY + 2 > self.model.context_length:
            print("[The context is full, so the earlier turns are dropped.]", file=sys.stderr)
            self.sequence.rewind(self.system_length)
        self.sequence.append(prompt)
        decoder, token = DecodeStream(skip_special_tokens=True), None
        for token in self.sequence.generate(LONGEST_REPLY, temperature=temperature, top_p=0.9):
            yield decoder.step(self.tokenizer, token) or ""
        self.sequence.append([self.end] * (token != self.end) + self.encode("\n"))


class Search:
    """Embeds a query again and again, in a stream that overtakes the chat."""

    def __init__(self, context: headrace.Context) -> None:
        path = hf_hub_download(EMBEDDING_MODEL, "onnx/model.onnx")
        self.model = headrace.load_onnx(path).compile(context)
        self.stream = context.create_stream(priority=-1, non_blocking=True)
        tokenizer = Tokenizer.from_file(hf_hub_download(EMBEDDING_MODEL, "tokenizer.json"))
        tokenizer.no_padding()
        ids = np.array([tokenizer.encode(QUERY).ids])
        self.feeds = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }

    def seconds_to_embed(self) -> float:
        start = time.perf_counter()
        self.model.run(self.stream, self.feeds)
        return time.perf_counter() - start

    def run_until(self, done: threading.Event) -> list[float]:
        times = [self.seconds_to_embed()]
        while not done.wait(SECONDS_BETWEEN_QUERIES):
            times.append(self.seconds_to_embed())
        return times


def reply(chat: Chat, search: Search, question: str, temperature: float) -> None:
    done, start, count = threading.Event(), time.perf_counter(), 0
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search.run_until, done)
        try:
            for piece in chat.answer(question, temperature):
                print(piece, end="", flush=True)
                count += 1
        finally:
            done.set()
    rate, times = count / (time.perf_counter() - start), np.array(searching.result()) * 1e3
    print(flush=True)
    print(
        f"[{count} tokens at {rate:.0f} a second. Meanwhile {len(times)} urgent embeddings took "
        f"{np.median(times):.1f} ms each, and the slowest {times.max():.1f} ms.]",
        file=sys.stderr,
    )


def typed_lines() -> Iterator[str]:
    try:
        while True:
            yield input("> ")
    except EOFError:
        return


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("questions", nargs="*", help="without any, it reads them from the input")
    parser.add_argument("--model", type=Path, help="a folder that the builder has written")
    parser.add_argument("--temperature", type=float, default=0.3)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    context = headrace.Context(arguments.device)
    chat, search = Chat(arguments.model or built_model(), context), Search(context)
    alone = np.median([search.seconds_to_embed() for _ in range(20)]) * 1e3
    print(f"[With nothing beside it, an embedding takes {alone:.1f} ms.]", file=sys.stderr)
    for question in filter(str.strip, arguments.questions or typed_lines()):
        try:
            reply(chat, search, question, arguments.temperature)
        except headrace.InvalidArgumentError as error:
            print(f"[{error}]", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        print(file=sys.stderr)
