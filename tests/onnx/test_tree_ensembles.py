"""Random forests of every kind of node, beside a plain walk in Python."""

import operator
from collections import defaultdict

import headrace
import numpy as np
import pytest
from node_models import Fed, one_node
from onnx import numpy_helper
from text_models import check, f32, f64, load

TESTS = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
}
# Features and thresholds come from the same few, so that many are equal.
NUMBERS = f32([-np.inf, -2.5, -1e-30, -0.0, 0, 0.1, 1, 1 + 2**-23, 3e38, np.inf])
FEATURES = 5


class Forest:
    def __init__(self, trees, targets, seed=0, least_weight=-1):
        self.random, self.targets = np.random.default_rng(seed), targets
        self.least_weight = least_weight
        self.nodes, self.weights = defaultdict(list), defaultdict(list)
        self.trees = [self.grow(tree, 7) for tree in range(trees)]

    def grow(self, tree, depth):
        """A function from a row to its leaf's weights. Nodes are numbered in no order."""
        place, random = len(self.nodes["nodeids"]), self.random
        is_leaf = depth == 0 or random.random() < 0.2
        mode = "LEAF" if is_leaf else str(random.choice(list(TESTS)))
        feature, tracks = random.integers([FEATURES, 2]).tolist()
        value = float(random.choice(NUMBERS))
        entries = {"treeids": tree, "nodeids": place, "modes": mode, "featureids": feature}
        entries |= {"values": value, "missing_value_tracks_true": tracks}
        for name, entry in (entries | {"truenodeids": 0, "falsenodeids": 0}).items():
            self.nodes[name].append(entry)
        if is_leaf:
            weights = f32(random.uniform(self.least_weight, 1, self.targets)).tolist()
            self.weights["treeids"] += [tree] * self.targets
            self.weights["nodeids"] += [place] * self.targets
            self.weights["ids"] += range(self.targets)
            self.weights["weights"] += weights
            return lambda row: weights
        children = []
        for name in ["falsenodeids", "truenodeids"]:
            self.nodes[name][place] = len(self.nodes["nodeids"])
            children.append(self.grow(tree, depth - 1))
        return lambda row: children[
            TESTS[mode](row[feature], value) or (tracks and row[feature] != row[feature])
        ](row)

    def rows(self, count, dtype=f32):
        return self.random.choice([*NUMBERS, np.nan], (count, FEATURES)).astype(dtype)

    def leaves(self, rows):
        found = [[tree(row) for tree in self.trees] for row in rows.tolist()]
        return np.reshape(found, (len(rows), len(self.trees), self.targets))

    def node(self, kind, rows, **attributes):
        prefix, outputs = ("class", 2) if kind == "Classifier" else ("target", 1)
        attributes |= {f"nodes_{name}": each for name, each in self.nodes.items()}
        attributes |= {f"{prefix}_{name}": each for name, each in self.weights.items()}
        return one_node(f"ai.onnx.ml.TreeEnsemble{kind}", Fed(rows), outputs=outputs, **attributes)


@pytest.mark.parametrize("rows", [1, 7, 8, 203, 0])
@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize("trees", [1, 19])
def test_a_regressor_adds_its_leaves(rows, dtype, trees):
    forest = Forest(trees, 3, seed=rows)
    x = forest.rows(rows, dtype)
    if dtype == f64:
        x[::2] *= 1 + 1e-12  # Which f32 could not tell from the threshold.
    model = forest.node("Regressor", x, n_targets=3, base_values=[1.0, 2.0, 3.0])
    check(*model, forest.leaves(x).sum(1) + np.array([1, 2, 3]), atol=1e-5)


@pytest.mark.parametrize(("name", "join"), [("AVERAGE", np.mean), ("MIN", np.min), ("MAX", np.max)])
def test_a_regressor_aggregates(name, join):
    forest = Forest(11, 2)
    x = forest.rows(30)
    model = forest.node("Regressor", x, n_targets=2, aggregate_function=name)
    check(*model, join(forest.leaves(x), 1), atol=1e-6)


def test_a_rows_score_does_not_depend_on_the_rows_beside_it():
    forest = Forest(37, 2)
    model, feeds = forest.node("Regressor", forest.rows(5003), n_targets=2)
    session = load(model)
    (together,) = session.run(None, feeds)
    for row in [0, 1, 2500, 5002]:
        (alone,) = session.run(None, {"x0": feeds["x0"][row : row + 1]})
        assert alone[0].tolist() == together[row].tolist()


def test_a_classifier_gives_the_label_of_its_best_score():
    forest, labels = Forest(9, 3), np.array(["a", "b", "c"], object)
    x = forest.rows(40)
    scores = np.exp(forest.leaves(x).sum(1))
    model = forest.node("Classifier", x, classlabels_strings=list(labels), post_transform="SOFTMAX")
    check(*model, labels[scores.argmax(1)], scores / scores.sum(1, keepdims=True), atol=1e-6)


def test_one_score_for_two_classes_is_a_probability_or_a_margin():
    forest = Forest(1, 1, least_weight=0)
    x = forest.rows(40)
    chance = forest.leaves(x).sum(1)
    model = forest.node("Classifier", x, classlabels_int64s=[0, 1])
    check(*model, chance[:, 0] > 0.5, np.hstack([1 - chance, chance]), atol=1e-6)

    forest = Forest(6, 1)
    margin = forest.leaves(x).sum(1) + 0.25
    chance = 1 / (1 + np.exp(-margin))
    boosted = {"post_transform": "LOGISTIC", "base_values": [0.25]}
    model = forest.node("Classifier", x, classlabels_int64s=[0, 1], **boosted)
    check(*model, margin[:, 0] > 0, np.hstack([1 - chance, chance]), atol=1e-6)


def test_a_node_of_the_newest_operator_tests_membership():
    def tensor(values, dtype=f32):
        return numpy_helper.from_array(np.array(values, dtype))

    x = f32([[1], [2], [3], [4], [8], [np.nan]])
    node = {"featureids": [0], "modes": tensor([6], np.uint8), "splits": tensor([0])}
    node |= {"truenodeids": [0], "trueleafs": [1], "falsenodeids": [1], "falseleafs": [1]}
    attributes = {f"nodes_{name}": each for name, each in node.items()}
    attributes |= {"membership_values": tensor([8, 2, 3, np.nan]), "tree_roots": [0]}
    attributes |= {"leaf_targetids": [0, 0], "leaf_weights": tensor([10, 20]), "n_targets": 1}
    model = one_node("ai.onnx.ml.TreeEnsemble", Fed(x), **attributes)
    check(*model, [[20], [10], [10], [20], [10], [20]])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("truenodeids", 0, "a cycle"),
        ("truenodeids", 10**6, "tree 0 has no node 1000000"),
        ("featureids", FEATURES, "its trees read 6 features, but a row has 5"),
        ("featureids", -1, "tests feature -1"),
        ("modes", "BRANCH_ODD", 'mode is "BRANCH_ODD"'),
    ],
)
def test_a_broken_tree_is_refused(name, value, message):
    forest = Forest(1, 1)
    assert forest.nodes["modes"][0] != "LEAF"
    forest.nodes[name][0] = value
    model, feeds = forest.node("Regressor", forest.rows(2), n_targets=1)
    with pytest.raises(headrace.InvalidArgumentError, match=message):
        load(model).run(None, feeds)
