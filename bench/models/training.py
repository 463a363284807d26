"""One step of training, with its gradients and Adam's update, beside PyTorch eager."""

from functools import partial
from statistics import median

import headrace
import torch
from rounds import Ratio, Report, Settings, alternate, figure, milliseconds
from training_networks import NETWORKS


def measure(settings: Settings, report: Report) -> None:
    torch.set_num_threads(settings.threads)
    context = headrace.Context("cpu", threads=settings.threads)
    report.table("Network", "Batch", "Headrace, ms", f"PyTorch {torch.__version__}")
    for network in NETWORKS:
        batches = [network.batch(seed) for seed in range(4)]
        steps = [network.in_headrace(context), network.in_pytorch()]
        ours, theirs = alternate(
            [partial(milliseconds, step, batches, settings.seconds) for step in steps],
            settings.rounds,
        )
        ratio = Ratio.of(theirs, ours)
        report.at_least(f"a training step of the {network.name} network", ratio.middle, 1)
        report.row(
            network.name, "x".join(map(str, batches[0][0].shape)), figure(median(ours)), ratio
        )
