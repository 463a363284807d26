"""Finds the node at which two runtimes start to differ.

Making every value an output would switch off the fusions that may be the cause. So the model is cut
after a node, with what later nodes read as its outputs, and the place of the cut is bisected.
"""

import dataclasses
import graphlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import onnx

from headrace.compare.agreement import Verdict

# Runs a file in both runtimes, and gives a verdict for each output; None if either cannot run it.
Judge = Callable[[Path], dict[str, Verdict] | None]


@dataclasses.dataclass(frozen=True)
class Culprit:
    node: onnx.NodeProto
    value: str
    verdict: Verdict
    # The nodes just before it, after which the model could not be cut.
    unchecked: int


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for graph in [attribute.g, *attribute.graphs]:
            yield from (output.name for output in graph.output)
            for inner in graph.node:
                yield from _reads(inner)


def _in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Those of the file, if each already follows its operands."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: {makers[name] for name in _reads(node) if name in makers} - {index}
        for index, node in enumerate(nodes)
    }
    if all(maker < index for index in needs for maker in needs[index]):
        return list(nodes)
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


def _cut(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], count: int) -> onnx.ModelProto:
    wanted = {name for node in nodes[count:] for name in _reads(node)}
    wanted |= {output.name for output in model.graph.output}
    cut = onnx.ModelProto()
    cut.CopyFrom(model)
    for field in ("node", "output", "value_info"):
        cut.graph.ClearField(field)
    cut.graph.node.extend(nodes[:count])
    live = [name for node in nodes[:count] for name in node.output if name and name in wanted]
    cut.graph.output.extend(onnx.ValueInfoProto(name=name) for name in live)
    return cut


def first_difference(path: Path, judge: Judge) -> Culprit | None:
    """A node before which all values that are still needed agree, and after which one does not."""
    model = onnx.load(path)
    with tempfile.TemporaryDirectory() as folder:
        # This moves the weights out of `model`, so that all cuts share one file of them.
        file = Path(folder, "cut.onnx")
        onnx.save(model, file, save_as_external_data=True, location="weights")
        nodes = _in_order(model.graph.node)
        agreeing, culprit = 0, None
        candidates = list(range(1, len(nodes) + 1))
        while candidates:
            count = candidates.pop(middle := len(candidates) // 2)
            cut = _cut(model, nodes, count)
            file.write_bytes(cut.SerializeToString())
            verdicts = judge(file) if cut.graph.output else {}
            if verdicts is None:
                continue
            if wrong := [name for name, verdict in verdicts.items() if not verdict.agrees]:
                culprit, candidates = (count, wrong[-1], verdicts[wrong[-1]]), candidates[:middle]
            else:
                agreeing, candidates = count, candidates[middle:]
    if culprit is None:
        return None
    count, value, verdict = culprit
    return Culprit(nodes[count - 1], value, verdict, count - 1 - agreeing)
