"""The README's chart of speed beside the peers."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from rounds import Report

# One row for each kind of model that people run, by its name in the report.
ROWS = {
    "minilm-xenova 1x16": "MiniLM, 16 tokens",
    "minilm-xenova 8x128": "MiniLM, 8 x 128 tokens",
    "resnet50-dynamo 1x3x224x224": "ResNet-50",
    "mobilenetv2-dynamo 1x3x224x224": "MobileNetV2",
    "whisper-tiny 1x80x3000": "Whisper tiny",
    "minilm-int8 1x128": "MiniLM in int8",
    "resnet50-qdq 1x3x224x224": "ResNet-50 in int8",
    "smollm2-int4, prompt of 128 tokens": "SmolLM2 in 4 bits, prompt",
    "smollm2-int4, decoding after 128 tokens": "SmolLM2 in 4 bits, decoding",
}
COLOURS = {"ONNX Runtime": "#2f6db5", "OpenVINO": "#e69f00", "llama.cpp": "#009e73"}
BAR = 0.36


def draw(report: Report, machine: str, path: Path) -> bool:
    """False, with nothing drawn, unless the report has every row."""
    if not ROWS.keys() <= report.ratios.keys():
        return False
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    legend = {}
    for row, name in enumerate(ROWS):
        for turn, (peer, ratio) in enumerate(report.ratios[name].items()):
            place = row + (turn - 0.5) * BAR
            spread = [[ratio.middle - ratio.low], [ratio.high - ratio.middle]]
            whisker = {"elinewidth": 0.8}
            legend[peer] = axes.barh(
                place, ratio.middle, BAR, color=COLOURS[peer], xerr=spread, error_kw=whisker
            )
            axes.text(0.03, place, f"{ratio.middle:.2f}", va="center", color="white", size=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(ROWS)), list(ROWS.values()))
    axes.invert_yaxis()
    axes.set_xlabel("The peer's time over Headrace's: past 1, Headrace is faster")
    axes.set_title(f"Headrace's speed over each peer's: {machine}", size=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        legend.values(), legend.keys(), loc="outside lower center", ncols=3, frameon=False
    )
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "headrace"}):
        figure.savefig(path, metadata={"Creator": None, "Date": None, "Format": None, "Type": None})
    return True
