"""The language models that the accuracy check and the benchmark use: public ones, and seeded ones.

They go into the cache of model_cache.py. Run this file to fill it ahead of time.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from language_exports import (
    SMOLLM2,
    fetch_checkpoint,
    merge_gpt2,
    quantise_gguf,
    run_builder,
    run_optimum,
    write_seeded,
)
from model_cache import cache_folder, staging

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

DISTILGPT2 = "distilbert/distilgpt2"
Settings = dict[str, Any]


@dataclass(frozen=True)
class LanguageModel:
    name: str
    source: str | Settings
    """A public repository, or the configuration of a seeded model."""
    export: Callable[[Path, Path], None]
    """From a checkpoint into a folder."""
    keeps_checkpoint: bool = True

    @property
    def from_optimum(self) -> bool:
        return self.export in (run_optimum, merge_gpt2)

    @property
    def place(self) -> Path:
        return cache_folder() / self.name

    def folder(self) -> Path:
        """The exported model, made first if the cache lacks it."""
        prepare([self])
        if not self.place.exists():
            raise RuntimeError(f"{self.name} could not be made")
        return self.place

    def file(self) -> Path:
        return next(each for each in self.folder().iterdir() if each.suffix in (".onnx", ".gguf"))

    def checkpoint(self) -> Path:
        """The original, for transformers."""
        if isinstance(self.source, str):
            return fetch_checkpoint(self.source)
        return self.folder() / "checkpoint"

    def make(self) -> None:
        with staging(self.place) as staged, tempfile.TemporaryDirectory(dir=staged) as scratch:
            if isinstance(self.source, str):
                checkpoint = fetch_checkpoint(self.source)
            else:
                checkpoint = staged / "checkpoint" if self.keeps_checkpoint else Path(scratch)
                write_seeded(self.source, checkpoint)
            self.export(checkpoint, staged)


def optimum_environment() -> dict[str, str]:
    requirements = Path(__file__).with_name("requirements-optimum.txt")
    version = hashlib.sha256(requirements.read_bytes()).hexdigest()[:8]
    packages = cache_folder().parent / f"python-optimum-{version}"
    if not packages.exists():
        with staging(packages) as staged:
            options = ["--quiet", "--no-deps", "--target", str(staged), "-r", str(requirements)]
            subprocess.run([sys.executable, "-m", "pip", "install", *options], check=True)
    return {**os.environ, "PYTHONPATH": str(packages)}


def prepare(models: Sequence[LanguageModel]) -> None:
    """Makes those that the cache lacks, in one process for each version of transformers."""
    missing = [each for each in models if not each.place.exists()]
    for from_optimum in sorted({each.from_optimum for each in missing}):
        names = [each.name for each in missing if each.from_optimum == from_optimum]
        print(f"Preparing {', '.join(names)} in {cache_folder()}", file=sys.stderr)
        environment = optimum_environment() if from_optimum else None
        with tempfile.NamedTemporaryFile(prefix="export-", suffix=".log", delete=False) as log:
            command = [sys.executable, __file__, "--make", *names]
            status = subprocess.call(command, env=environment, stdout=log, stderr=log)
        if status == 0:
            os.unlink(log.name)
        else:
            print(f"An export failed: see {log.name}", file=sys.stderr)


COMMON: Settings = {
    "vocab_size": 384,
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
PLAIN = COMMON | {"max_position_embeddings": 256, "intermediate_size": 192}
GROUPED = PLAIN | {"num_key_value_heads": 2}
WIDE_HEADS = GROUPED | {"head_dim": 64}
GEMMA_WINDOWS = WIDE_HEADS | {
    "sliding_window": 20,
    "query_pre_attn_scalar": 48,
    "num_hidden_layers": 4,
}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1 + pair / 32 for pair in range(16)],
    "long_factor": [1 + pair / 2 for pair in range(16)],
}
FAMILIES: dict[str, Settings] = {
    "bloom": COMMON,
    "falcon": COMMON | {"max_position_embeddings": 256},
    "gemma": WIDE_HEADS | {"num_key_value_heads": 1},
    "gemma2": GEMMA_WINDOWS | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0},
    "gemma3": GEMMA_WINDOWS | {"model_type": "gemma3_text", "num_hidden_layers": 6},
    "gpt2": COMMON | {"n_positions": 256},
    "gpt_neo": PLAIN
    | {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": 20},
    "gpt_neox": PLAIN,
    "gptj": COMMON | {"n_positions": 256, "rotary_dim": 16},
    "granite": GROUPED
    | {
        "attention_multiplier": 0.25,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "logits_scaling": 2.0,
    },
    "llama": GROUPED,
    "mistral": GROUPED | {"sliding_window": 20},
    "mpt": COMMON | {"max_seq_len": 256},
    "nemotron": GROUPED,
    "olmo": GROUPED,
    "opt": COMMON | {"max_position_embeddings": 256, "ffn_dim": 192},
    "phi": PLAIN | {"partial_rotary_factor": 0.5},
    "phi3": GROUPED | {"original_max_position_embeddings": 256},
    "phi3_longrope": GROUPED
    | {"model_type": "phi3", "original_max_position_embeddings": 64, "rope_scaling": LONGROPE},
    "qwen2": GROUPED,
    "qwen3": WIDE_HEADS,
    "smollm3": GROUPED | {"num_hidden_layers": 4},
    "stablelm": GROUPED,
}
FOR_BUILDER: dict[str, Settings] = {
    # The builder ignores a window unless the layers' types are listed.
    "mistral": {"layer_types": ["sliding_attention"] * 2},
    # It takes a layer as wide as the vocabulary for the last, and Phi-3 has one of twice this size.
    "phi3": {"intermediate_size": 160},
    "phi3_longrope": {"intermediate_size": 160},
}
BOTH_TOOLS = ["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "phi", "phi3"]
BOTH_TOOLS += ["gemma3", "granite", "olmo"]
# The builder fails on SmolLM3's layers that have no rotary embedding.
BUILDER_ONLY = ["phi3_longrope", "nemotron"]
OPTIMUM_ONLY = [family for family in FAMILIES if family not in BOTH_TOOLS + BUILDER_ONLY]
BILLION: Settings = COMMON | {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 2048,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 8192,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}

build_f32 = partial(run_builder, "fp32", "cpu")
build_int4 = partial(run_builder, "int4", "cpu")
build_f16 = partial(run_builder, "fp16", "cuda")


def tiny(family: str, form: str, export: Callable[[Path, Path], None]) -> LanguageModel:
    settings = {"model_type": family} | FAMILIES[family]
    if export is not run_optimum:
        settings |= FOR_BUILDER.get(family, {})
    return LanguageModel(f"tiny-{family}-{form}", settings, export)


SMOLLM2_INT4 = LanguageModel("smollm2-int4", SMOLLM2, build_int4)
SMOLLM2_F32 = LanguageModel("smollm2-f32", SMOLLM2, build_f32)
SMOLLM2_GGUF = LanguageModel("smollm2-gguf", SMOLLM2, quantise_gguf)
BILLION_INT4 = LanguageModel("llama-1b-int4", BILLION, build_int4, keeps_checkpoint=False)
BILLION_GGUF = LanguageModel("llama-1b-gguf", BILLION, quantise_gguf, keeps_checkpoint=False)
PUBLIC_F32 = [
    SMOLLM2_F32,
    LanguageModel("smollm2-optimum", SMOLLM2, run_optimum),
    LanguageModel("distilgpt2-optimum", DISTILGPT2, run_optimum),
    LanguageModel("distilgpt2-merged", DISTILGPT2, merge_gpt2),
]
TINY_F32 = [
    *(tiny(family, "builder", build_f32) for family in BOTH_TOOLS + BUILDER_ONLY),
    *(tiny(family, "optimum", run_optimum) for family in BOTH_TOOLS + OPTIMUM_ONLY),
]
TINY_INT4 = [tiny(family, "builder-int4", build_int4) for family in ["llama", "qwen3", "gemma2"]]
TINY_F16 = [
    tiny("llama", "builder-f16", build_f16),
    # For CUDA, the query and key norms are inside GroupQueryAttention.
    tiny("qwen3", "builder-f16", build_f16),
    # For DirectML, the rotary embedding is outside it.
    tiny("phi", "builder-f16", partial(run_builder, "fp16", "dml")),
]
CHECKED = [SMOLLM2_INT4, *PUBLIC_F32, *TINY_F32, *TINY_INT4, *TINY_F16]
LANGUAGE_MODELS = [*CHECKED, SMOLLM2_GGUF, BILLION_INT4, BILLION_GGUF]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="take the models whose names hold this")
    parser.add_argument("--make", nargs="+", help=argparse.SUPPRESS)  # How `prepare` calls it.
    arguments = parser.parse_args()

    if arguments.make:
        models = [each for each in LANGUAGE_MODELS if each.name in arguments.make]
        for model in models:
            try:
                model.make()
            except Exception:
                print(f"\nCould not make {model.name}:\n{traceback.format_exc()}", flush=True)
    else:
        models = [each for each in LANGUAGE_MODELS if arguments.only in each.name]
        prepare(models)
        print(*(each.place for each in models if each.place.exists()), sep="\n")
    return 0 if all(each.place.exists() for each in models) else 1


if __name__ == "__main__":
    sys.exit(main())
