"""Writes a transformers checkpoint in the forms that runtimes take: ONNX folders and GGUF files.

language_models.py calls these in a process of their own, as the tools are slow to import and loud.
"""

import ctypes
import json
import runpy
import shutil
import sys
import tempfile
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]


def fetch_checkpoint(repository: str) -> Path:
    from huggingface_hub import hf_hub_download

    for name in ["config.json", "generation_config.json", *TOKENIZER_FILES]:
        hf_hub_download(repository, name)
    return Path(hf_hub_download(repository, "model.safetensors")).parent


def write_seeded(settings: dict[str, Any], folder: Path) -> None:
    """With transformers' own small weights, attention is uniform and no position matters."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings))
    with torch.no_grad():
        for weights in model.parameters():
            if weights.dim() == 1:
                weights += 0.1 * torch.randn_like(weights)
            else:
                weights.normal_(std=1.4 / model.config.hidden_size**0.5)
            weights.copy_(weights.bfloat16())  # The digits that published checkpoints have.
    model.save_pretrained(folder)
    # GenAI's builder insists on a tokenizer, but takes any.
    smollm2 = fetch_checkpoint(SMOLLM2)
    for name in TOKENIZER_FILES:
        shutil.copyfile(smollm2 / name, folder / name)


def flat_rotary_settings(checkpoint: Path) -> AbstractContextManager[object]:
    """The builder expects Gemma 3's two rotary bases where transformers 4 kept them."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(checkpoint)
    if config.model_type != "gemma3_text":
        return nullcontext()
    config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
    config.rope_parameters |= config.rope_parameters["full_attention"]
    read = AutoConfig.from_pretrained

    def read_flat(path: str, **options: Any) -> Any:
        # The call with this option is transformers' own, when it loads the weights.
        return read(path, **options) if "return_unused_kwargs" in options else config

    return patch.object(AutoConfig, "from_pretrained", read_flat)


def run_builder(precision: str, provider: str, checkpoint: Path, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        options = ["-i", str(checkpoint), "-o", str(folder), "-p", precision, "-e", provider]
        options += ["-c", scratch, "--extra_options", "hf_token=false"]
        with patch.object(sys, "argv", ["builder", *options]), flat_rotary_settings(checkpoint):
            runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


def run_optimum(checkpoint: Path, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    task = "text-generation-with-past"
    main_export(str(checkpoint), folder, task=task, dtype="fp32", do_validation=False)


def merge_gpt2(checkpoint: Path, folder: Path) -> None:
    """What older versions of Optimum wrote: two decoders under an If on `use_cache_branch`."""
    from optimum.exporters.onnx import export
    from optimum.exporters.onnx.model_configs import GPT2OnnxConfig
    from optimum.onnx import merge_decoders
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    with tempfile.TemporaryDirectory() as scratch:
        first, following = Path(scratch) / "first.onnx", Path(scratch) / "following.onnx"
        for path, past in [(first, False), (following, True)]:
            form = GPT2OnnxConfig(
                model.config, "text-generation", use_past=True, use_past_in_inputs=past
            )
            export(model, form, path)
        merge_decoders(first, following, save_path=folder / "decoder_model_merged.onnx")
    model.config.save_pretrained(folder)
    model.generation_config.save_pretrained(folder)


def write_llama_gguf(checkpoint: Path, path: Path) -> None:
    """In f16. The checkpoint is a Llama with SmolLM2's vocabulary."""
    import gguf
    import torch
    from safetensors.torch import load_file
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(checkpoint)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text(encoding="utf-8"))
    vocabulary = tokenizer["model"]["vocab"]
    special = {each["id"] for each in tokenizer["added_tokens"]}
    kinds = {False: gguf.TokenType.NORMAL, True: gguf.TokenType.CONTROL}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([kinds[token in special] for token in range(len(vocabulary))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in load_file(checkpoint / "model.safetensors").items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring pairs, and transformers the two halves of a head.
            halves = weights.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weights = halves.transpose(1, 2).reshape(weights.shape)
        stored = weights.to(torch.float32 if weights.dim() == 1 else torch.float16)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise_gguf(checkpoint: Path, folder: Path) -> None:
    """Every matrix in Q4_0. By default llama.cpp keeps 6 or 8 bits for logits, which is slower."""
    import llama_cpp

    wide = folder / "f16.gguf"
    write_llama_gguf(checkpoint, wide)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.pure = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, True
    target = folder / "model.gguf"
    if llama_cpp.llama_model_quantize(bytes(wide), bytes(target), ctypes.byref(options)) != 0:
        raise RuntimeError(f"llama.cpp could not quantise {wide}")
    wide.unlink()
