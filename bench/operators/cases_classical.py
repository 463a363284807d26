"""The operators of ai.onnx.ml, on tables of 10,000 rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from vocabulary import Case, Feeds, Operand, Random, f32, f64, integers, literal, node, uniform

ROWS, FEATURES, TREES, DEPTH = 10_000, 32, 100, 8
WORDS = [f"category {number}" for number in range(50)]


def ml(operator: str, detail: str, *operands: Operand, **attributes: Any) -> Case:
    return node(f"ai.onnx.ml.{operator}", detail, *operands, **attributes)


def reals(count: int) -> list[float]:
    return [float(each) for each in np.random.default_rng(count).uniform(-1, 1, count)]


def full_trees(prefix: str, targets: int) -> dict[str, Any]:
    """Node n leads to 2n + 1 and 2n + 2."""
    trees, numbers = np.divmod(np.arange(TREES * (2 ** (DEPTH + 1) - 1)), 2 ** (DEPTH + 1) - 1)
    is_leaf = numbers >= 2**DEPTH - 1
    lists = {
        "nodes_treeids": trees,
        "nodes_nodeids": numbers,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": np.random.default_rng(0).integers(0, FEATURES, len(trees)),
        "nodes_values": np.array(reals(len(trees))),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * numbers + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * numbers + 2),
        f"{prefix}_treeids": trees[is_leaf].repeat(targets),
        f"{prefix}_nodeids": numbers[is_leaf].repeat(targets),
        f"{prefix}_ids": np.tile(range(targets), is_leaf.sum()),
        f"{prefix}_weights": np.array(reals(targets * int(is_leaf.sum()))),
    }
    return {name: each.tolist() for name, each in lists.items()}


def newest_trees() -> dict[str, Any]:
    """The same shape of tree, with the leaves numbered apart."""
    tests = 2**DEPTH - 1
    trees, numbers = np.divmod(np.arange(TREES * tests), tests)
    attributes: dict[str, Any] = {
        "tree_roots": list(range(0, TREES * tests, tests)),
        "nodes_featureids": np.random.default_rng(0).integers(0, FEATURES, len(trees)).tolist(),
        "nodes_modes": numpy_helper.from_array(np.zeros(len(trees), np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.array(reals(len(trees)), f32)),
        "leaf_targetids": [0] * TREES * 2**DEPTH,
        "leaf_weights": numpy_helper.from_array(np.array(reals(TREES * 2**DEPTH), f32)),
    }
    for side, child in [("true", 2 * numbers + 1), ("false", 2 * numbers + 2)]:
        places = np.where(child < tests, trees * tests + child, trees * 2**DEPTH + child - tests)
        attributes[f"nodes_{side}nodeids"] = places.tolist()
        attributes[f"nodes_{side}leafs"] = (child >= tests).astype(int).tolist()
    return attributes


def fed_a_map(case: Case, key_type: int, keys: list[Any]) -> Case:
    def build(random: Random) -> tuple[onnx.ModelProto, Feeds]:
        model, _ = case.build(random)
        values = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
        model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key_type, values))
        return model, {"in0": dict(zip(keys, reals(len(keys)), strict=True))}

    return replace(case, build=build)


def preparation() -> Iterator[Case]:
    table, each = uniform(ROWS, FEATURES), reals(FEATURES)
    words = Operand(lambda random: random.choice(np.array(WORDS, object), (ROWS, 1)))
    codes, numbers = integers(ROWS, 1, high=50), list(range(50))
    yield ml("ArrayFeatureExtractor", "", table, literal([3, 9, 4, 20]))
    yield ml("Binarizer", "", table, threshold=0.5)
    yield ml("FeatureVectorizer", "", table, table, inputdimensions=[FEATURES] * 2)
    yield ml("Imputer", "", table, imputed_value_floats=each, replaced_value_float=np.nan)
    yield ml("Normalizer", "", table, norm="L2")
    yield ml("Scaler", "f32", table, offset=each, scale=each)
    yield ml("Scaler", "f64", uniform(ROWS, FEATURES, dtype=f64), offset=each, scale=each)
    yield ml("CategoryMapper", "", words, cats_strings=WORDS, cats_int64s=numbers)
    yield ml("LabelEncoder", "of strings", words, keys_strings=WORDS, values_int64s=numbers)
    yield ml("LabelEncoder", "to strings", codes, keys_int64s=numbers, values_strings=WORDS)
    yield ml("OneHotEncoder", "of strings", words, cats_strings=WORDS)
    yield ml("OneHotEncoder", "of integers", codes, cats_int64s=numbers)
    yield ml("ZipMap", "", uniform(ROWS, 3), classlabels_strings=WORDS[:3])
    vectorizer = ml("DictVectorizer", "", codes, string_vocabulary=WORDS)
    yield fed_a_map(vectorizer, TensorProto.STRING, WORDS[::2])
    yield fed_a_map(ml("CastMap", "", codes), TensorProto.INT64, numbers)


def cases() -> Iterator[Case]:
    yield from preparation()
    table, few = uniform(ROWS, FEATURES), uniform(ROWS // 10, FEATURES)
    classes: dict[str, Any] = {"outputs": 2, "classlabels_ints": [0, 1, 2]}
    linear: dict[str, Any] = {"coefficients": reals(3 * FEATURES), "intercepts": reals(3)}
    yield ml("LinearClassifier", "", table, post_transform="SOFTMAX", **classes, **linear)
    yield ml("LinearRegressor", "", table, targets=3, **linear)
    machine: dict[str, Any] = {"kernel_type": "RBF", "kernel_params": [0.03, 0.0, 3.0]}
    machine["support_vectors"] = reals(600 * FEATURES)
    yield ml("SVMRegressor", "", few, n_supports=600, coefficients=reals(600), rho=[1.0], **machine)
    machine |= {"vectors_per_class": [200] * 3, "coefficients": reals(1200), "rho": reals(3)}
    yield ml("SVMClassifier", "", few, prob_a=[-1.0] * 3, prob_b=[0.0] * 3, **machine, **classes)
    yield ml("TreeEnsemble", "", table, opset=5, n_targets=1, **newest_trees())
    yield ml("TreeEnsembleRegressor", "", table, n_targets=1, **full_trees("target", 1))
    forest = full_trees("class", 3)
    yield ml("TreeEnsembleClassifier", "", table, outputs=2, classlabels_int64s=[0, 1, 2], **forest)
