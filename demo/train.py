"""Trains the demo's digit classifier, and writes it with its two sets of digits.

Run it as `$(scripts/python-env models)/bin/python demo/train.py`.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

EPOCHS = 30
BATCH = 32
BRIGHTEST = 16  # A pixel counts the inked points in a 4x4 block of the scanned digit.


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * 4 * 4, 10),
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.layers(pixels.float() / BRIGHTEST)


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = digits.images.astype(np.uint8)[:, None]
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, digits.target, test_size=0.3, random_state=0, stratify=digits.target
    )

    model = Classifier()
    optimiser = torch.optim.AdamW(model.parameters(), lr=2e-3)
    inputs, labels = torch.from_numpy(train_images), torch.from_numpy(train_labels)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(inputs)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimiser.step()

    model.eval()
    guesses = model(torch.from_numpy(test_images)).argmax(1).numpy()
    print(f"{(guesses == test_labels).sum()} of {len(test_labels)} held-out digits are right")

    folder = Path(__file__).parent
    # This exporter stores no stack traces, and so no paths of the machine that ran it.
    torch.onnx.export(
        model,
        (inputs[:2],),
        folder / "digits.onnx",
        input_names=["pixels"],
        output_names=["scores"],
        dynamic_axes={"pixels": {0: "batch"}, "scores": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    training = {"images": train_images, "labels": train_labels.astype(np.uint8)}
    np.savez_compressed(folder / "training.npz", allow_pickle=False, **training)
    np.save(folder / "test_images.npy", test_images)
    np.save(folder / "test_labels.npy", test_labels.astype(np.uint8))


if __name__ == "__main__":
    main()
