"""Real jobs of libraries that are built on ONNX Runtime, as their own manuals write them.

Nothing here names Headrace: library_worker.py runs a job with either runtime behind
`import onnxruntime`. Each library is given local files, which share the cache of model_cache.py.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from architectures import LJSPEECH
from model_cache import MINILM_REPOSITORY, Model, fetch_from_hub
from published_models import KOKORO_REPOSITORY, ROOT, voiced_sound
from sklearn_models import PIPELINES, Pipeline

Work = Callable[[], Any]
SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "A stream runs its work in order, and urgent streams go first.",
    "Water that leaves the weir follows the headrace down to the wheel of the old mill.",
    "Invoice 2048 is due on 14 March.",
]


def fetch(repository: str, model: str, others: Sequence[tuple[str, str]], path: Path) -> None:
    for member, name in [(model, path.name), *others]:
        fetch_from_hub(repository, member, path.with_name(name))


TOKENIZER = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
MINILM = Model(
    "minilm-with-tokenizer",
    partial(fetch, MINILM_REPOSITORY, "onnx/model.onnx", [(n, n) for n in TOKENIZER]),
)
PIPER = Model(
    "piper-ljspeech",
    partial(fetch, "rhasspy/piper-voices", LJSPEECH, [(f"{LJSPEECH}.json", "model.onnx.json")]),
)
KOKORO = Model(
    "kokoro-quantized",
    partial(fetch, KOKORO_REPOSITORY, "onnx/model_quantized.onnx", []),
)


def picture(lines: Sequence[str], width: int, line_height: int) -> Any:
    from PIL import Image, ImageDraw, ImageFont

    page = Image.new("RGB", (width, line_height * len(lines)), "white")
    font = ImageFont.load_default(line_height * 0.55)
    for index, line in enumerate(lines):
        ImageDraw.Draw(page).text((10, (index + 0.5) * line_height), line, "black", font, "lm")
    return page


def rapidocr() -> Work:
    import rapidocr

    models = Path(rapidocr.__file__).with_name("models")
    parts = {
        f"{part}.model_path": str(next(models.glob(f"*_{part.lower()}_*.onnx")))
        for part in ["Det", "Cls", "Rec"]
    }
    engine = rapidocr.RapidOCR(params={**parts, "Global.log_level": "error"})
    page = np.asarray(picture([each[:44] for each in SENTENCES * 3], 960, 64))

    def read() -> Any:
        found = engine(page)
        return [list(found.txts), np.array(found.scores), found.boxes]

    return read


def magika() -> Work:
    from magika import Magika

    names = ["README.md", "Makefile", "CMakePresets.json", "docs/report.png", "scripts/setup"]
    names += ["scripts/model_cache.py", "src/graph/program.cpp", "pyproject.toml"]
    identifier = Magika()

    def identify() -> Any:
        found = identifier.identify_paths([ROOT / name for name in names])
        return [
            [str(each.output.label) for each in found],
            np.array([each.score for each in found]),
        ]

    return identify


def ddddocr() -> Work:
    import ddddocr

    reader, images = ddddocr.DdddOcr(show_ad=False), []
    for text in ["k7mx", "3HdA9", "wheel42", "85012"]:
        picture([text], 170, 64).save(image := io.BytesIO(), "PNG")
        images.append(image.getvalue())
    return lambda: [reader.classification(image) for image in images]


def fastembed() -> Work:
    from fastembed import TextEmbedding

    folder = str(MINILM.path().parent)
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder)
    return lambda: np.array(list(model.embed(SENTENCES * 4)))


def optimum(io_binding: bool) -> Work:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    folder = MINILM.path().parent
    model = ORTModelForFeatureExtraction.from_pretrained(folder, use_io_binding=io_binding)
    tokenize = partial(AutoTokenizer.from_pretrained(folder), padding=True, return_tensors="pt")
    return lambda: model(**tokenize(SENTENCES * 4)).last_hidden_state.numpy()


def piper() -> Work:
    from piper import PiperVoice, SynthesisConfig

    # With no noise, a sentence always sounds the same.
    voice, steady = PiperVoice.load(PIPER.path()), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [each.audio_float_array for each in voice.synthesize(SENTENCES[2], steady)]


def whisper_vad() -> Work:
    from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model

    sound = voiced_sound(1024 * 512) * (np.arange(1024 * 512) % 128_000 < 64_000)
    chances = get_vad_model()(sound.copy())
    options = VadOptions(threshold=float(np.quantile(chances, 0.8)), min_silence_duration_ms=500)
    return lambda: [chances, get_speech_timestamps(sound, options)]


def kokoro() -> Work:
    from kokoro_onnx import Kokoro

    # The model comes with no voices. Most random ones make it scream; this one less so.
    voices = KOKORO.path().with_name("voices.npz")
    style = np.random.default_rng(2).standard_normal((1, 1, 256)).astype(np.float32) * 0.15
    np.savez(voices, seeded=style)
    speaker = Kokoro(str(KOKORO.path()), str(voices))
    return lambda: speaker.create(SENTENCES[0], "seeded", trim=False)[0]


def predictions(pipeline: Pipeline, rows: int) -> Work:
    import onnxruntime

    session = onnxruntime.InferenceSession(
        pipeline.model.path(), providers=["CPUExecutionProvider"]
    )
    return partial(session.run, None, pipeline.table(rows, 1))


@dataclass(frozen=True)
class Job:
    name: str
    start: Callable[[], Work]
    model: Model | None = None
    tolerance: float = 1e-4
    """For the relative error of its floats. All else must be equal."""


JOBS = [
    Job("rapidocr", rapidocr),
    Job("magika", magika),
    Job("ddddocr", ddddocr),
    Job("fastembed", fastembed, MINILM),
    Job("piper-tts", piper, PIPER, 1e-3),
    Job("faster-whisper-vad", whisper_vad),
    Job("optimum-onnx", partial(optimum, False), MINILM),
    Job("optimum-onnx-io-binding", partial(optimum, True), MINILM),
    Job("kokoro-onnx", kokoro, KOKORO),
    *(Job(each.model.name, partial(predictions, each, 1000), each.model) for each in PIPELINES),
]
