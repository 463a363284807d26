"""Checks that twenty steps of Adam follow PyTorch's losses, built in code and loaded from ONNX."""

import argparse
import sys

import headrace
import numpy as np
from training_networks import NETWORKS

STEPS, TOLERANCE = 20, 1e-4


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="check the networks whose names hold this")
    parser.add_argument("--device", action="append", help="by default the CPU and OpenCL")
    arguments = parser.parse_args()

    verdicts = []
    for network in (each for each in NETWORKS if arguments.only in each.name):
        batches = [network.batch(seed) for seed in range(STEPS)]
        expected = np.array(list(map(network.in_pytorch(), batches)))
        for device in arguments.device or ["cpu", "opencl:0"]:
            for source, make in [("code", network.in_headrace), ("ONNX", network.from_onnx)]:
                losses = np.array(list(map(make(headrace.Context(device)), batches)))
                error = np.abs(losses - expected).max()
                verdicts.append(bool(error <= TOLERANCE))
                print(
                    f"{network.name:14} from {source} on {device:9} {losses[0]:.4f} to "
                    f"{losses[-1]:.4f}, {error:.1e} {'ok' if verdicts[-1] else 'FAILED'}",
                    flush=True,
                )
    print(f"{sum(verdicts)} passed, {verdicts.count(False)} failed")
    return 0 if verdicts and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
