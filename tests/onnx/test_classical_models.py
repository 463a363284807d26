"""The operators of ai.onnx.ml, but for trees."""

import headrace
import numpy as np
import pytest
from node_models import Fed, one_node
from text_models import build, check, f32, f64, i64, load, normal, sigmoid, softmax

CLOSE = {"rtol": 2e-5, "atol": 2e-6}
X = normal(9, 4)


def ml(op, *inputs, **attributes):
    lists = {
        k: v.ravel().tolist() if isinstance(v, np.ndarray) else v for k, v in attributes.items()
    }
    return one_node(f"ai.onnx.ml.{op}", *inputs, **lists)


def texts(*values):
    return np.array(values, object)


@pytest.mark.parametrize("dtype", [f32, f64, i64, np.int32])
def test_scaler(dtype):
    x, offset, scale = (X * 5).astype(dtype), normal(4), normal(4, seed=1)
    check(*ml("Scaler", Fed(x), offset=offset, scale=scale), (x - offset) * scale, **CLOSE)


@pytest.mark.parametrize(("norm", "order"), [("L1", 1), ("L2", 2), ("MAX", np.inf)])
def test_normalizer_leaves_a_row_of_zeros(norm, order):
    x = np.abs(X)
    expected = x / np.linalg.norm(x, order, 1, True)
    x[3] = expected[3] = 0
    check(*ml("Normalizer", Fed(x), norm=norm), expected, **CLOSE)


def test_imputer_fills_each_feature_with_its_own_value():
    x, fill = np.where(X > 0.5, np.nan, X), normal(4)
    gaps = {"replaced_value_float": np.nan, "imputed_value_floats": fill}
    check(*ml("Imputer", Fed(x), **gaps), np.where(np.isnan(x), fill, x))
    whole = {"replaced_value_int64": -1, "imputed_value_int64s": [2**40]}
    check(*ml("Imputer", Fed([[3, -1]]), **whole), [[3, 2**40]])


def test_features_are_picked_and_joined():
    check(*ml("ArrayFeatureExtractor", Fed(X), np.array([3, 0])), X[:, [3, 0]])
    check(*ml("ArrayFeatureExtractor", texts("a", "b"), Fed([1, 1, 0])), [["b", "b", "a"]])
    joined = np.hstack([X[:, :2], X, np.zeros((9, 1))])
    check(*ml("FeatureVectorizer", Fed(X), Fed(X), inputdimensions=[2, 5]), joined)


def test_one_hot_encoder_gives_zeros_for_an_unknown_category_or_refuses_it():
    x, categories = Fed(texts(["é"], ["?"], [""])), ["", "b", "é"]
    check(*ml("OneHotEncoder", x, cats_strings=categories), [[[0, 0, 1]], [[0, 0, 0]], [[1, 0, 0]]])
    check(*ml("OneHotEncoder", Fed(f32([7, 2])), cats_int64s=[2, 7]), [[0, 1], [1, 0]])
    check(*ml("OneHotEncoder", Fed([299, 300]), cats_int64s=range(300)), np.eye(301, 300)[299:])
    model, feeds = ml("OneHotEncoder", x, cats_strings=categories, zeros=0)
    with pytest.raises(headrace.InvalidArgumentError, match="none of its 3 categories"):
        load(model).run(None, feeds)


def test_label_encoder_translates_among_strings_integers_and_floats():
    names, numbers = ["b", "a"], [2**50 + 1, -3]
    forward = ml(
        "LabelEncoder", Fed(texts("a", "z", "b")), keys_strings=names, values_int64s=numbers
    )
    check(*forward, [-3, -1, 2**50 + 1])
    back = ml("LabelEncoder", Fed([2**50, -3]), keys_int64s=numbers, values_strings=names)
    check(*back, ["_Unused", "a"])
    reals = {"keys_floats": [np.nan, 0.0], "values_floats": [1.0, 2.0], "default_float": 3.0}
    check(*ml("LabelEncoder", Fed(f32([-0.0, np.nan, 5])), **reals), [2, 1, 3])


def test_a_missing_category_in_an_array_of_objects_is_its_text():
    encoder = {"keys_strings": ["nan", "None", "7"], "values_int64s": [0, 1, 2]}
    model, _ = ml("LabelEncoder", Fed(texts("")), **encoder)
    check(model, {"x0": texts(7, np.nan, None)}, [2, 0, 1])


def test_category_mapper_goes_both_ways():
    pairs = {"cats_strings": ["a", "b"], "cats_int64s": [10, 20]}
    check(*ml("CategoryMapper", Fed(texts("b", "c")), **pairs), [20, -1])
    check(*ml("CategoryMapper", Fed([10, 30]), default_string="?", **pairs), ["a", "?"])


def test_maps_go_in():
    text = """g (map(string, float[]) named, map(int64, float[]) numbered) => (a, b) {
        a = ai.onnx.ml.DictVectorizer<string_vocabulary = ["x", "y", "z"]>(named)
        b = ai.onnx.ml.CastMap<map_form = "SPARSE", max_map = 3>(numbered)
    }"""
    feeds = {"named": {"z": 1.5, "other": 9.0, "x": 2.0}, "numbered": {2: 4.0, 0: 1.0}}
    check(build(text), feeds, [[2, 0, 1.5]], [[1, 0, 4]])


@pytest.mark.parametrize("labels", [["no", "sí"], [7, -2]])
@pytest.mark.parametrize("rows", [0, 3])
def test_zip_map_gives_a_dict_for_each_row(labels, rows):
    scores, kind = normal(rows, 2), "strings" if isinstance(labels[0], str) else "int64s"
    expected = [dict(zip(labels, row, strict=True)) for row in scores]
    check(*ml("ZipMap", Fed(scores), **{f"classlabels_{kind}": labels}), expected)


@pytest.mark.parametrize(
    ("name", "transform"), [("NONE", lambda x: x), ("SOFTMAX", softmax), ("LOGISTIC", sigmoid)]
)
def test_linear_classifier(name, transform):
    weights, intercepts, labels = normal(3, 4), normal(3), texts("a", "b", "c")
    scores = X @ weights.T + intercepts
    attributes = {"coefficients": weights, "intercepts": intercepts, "post_transform": name}
    model = ml("LinearClassifier", Fed(X), outputs=2, classlabels_strings=labels, **attributes)
    check(*model, labels[scores.argmax(1)], transform(scores), **CLOSE)


def test_linear_regressor_takes_one_row_as_a_list():
    weights, intercepts = normal(2, 4), normal(2)
    model = ml("LinearRegressor", Fed(X[0]), targets=2, coefficients=weights, intercepts=intercepts)
    check(*model, X[:1] @ weights.T + intercepts, **CLOSE)


KERNELS = {
    "LINEAR": lambda a, b: a @ b.T,
    "POLY": lambda a, b: (0.25 * a @ b.T + 0.5) ** 3,
    "RBF": lambda a, b: np.exp(-0.25 * np.square(a[:, None] - b).sum(-1)),
    "SIGMOID": lambda a, b: np.tanh(0.25 * a @ b.T + 0.5),
}


def support_vectors(kernel, vectors):
    return {"kernel_type": kernel, "kernel_params": [0.25, 0.5, 3.0], "support_vectors": vectors}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("centre", [0, 1000])
def test_support_vector_regressor_is_exact_far_from_the_origin(kernel, centre):
    shift = f32(centre if kernel == "RBF" else 0)
    x, vectors, weights = X + shift, normal(6, 4) + shift, normal(6)
    expected = KERNELS[kernel](f64(x), f64(vectors)) @ weights[:, None] + 0.5
    attributes = support_vectors(kernel, vectors) | {"coefficients": weights, "rho": [0.5]}
    check(*ml("SVMRegressor", Fed(x), n_supports=6, **attributes), expected, rtol=1e-4, atol=1e-5)


def test_the_coefficients_of_many_support_vectors_cancel_exactly():
    vectors, weights = np.tile(normal(2000, 4), (2, 1)), np.repeat([1.0, -1.0], 2000)
    attributes = support_vectors("RBF", vectors) | {"coefficients": weights, "rho": [0.5]}
    check(*ml("SVMRegressor", Fed(X), n_supports=4000, **attributes), [[0.5]] * 9, atol=1e-6)


def test_support_vector_classifier_votes_on_each_pair_of_classes():
    vectors, weights, rho = normal(6, 4), normal(2, 6), normal(3)
    owner, kernel = np.array([0, 1, 1, 1, 2, 2]), KERNELS["RBF"](X, vectors)
    scores, votes = [], np.zeros((9, 3))
    for (a, b), offset in zip([(0, 1), (0, 2), (1, 2)], rho, strict=True):
        scores.append(kernel @ (weights[b - 1] * (owner == a) + weights[a] * (owner == b)) + offset)
        votes[np.arange(9), np.where(scores[-1] > 0, a, b)] += 1
    attributes = support_vectors("RBF", vectors) | {"coefficients": weights, "rho": rho}
    attributes |= {"vectors_per_class": [1, 3, 2], "classlabels_ints": [5, 6, 7]}
    model = ml("SVMClassifier", Fed(X), outputs=2, **attributes)
    check(*model, 5 + votes.argmax(1), np.transpose(scores), **CLOSE)


def test_support_vector_probabilities_are_those_that_the_pairs_imply():
    # With no weights, each pair's score is its rho, and here its probability is logistic(rho).
    chances = np.array([0.5, 0.3, 0.2])
    rho = np.log([chances[a] / chances[b] for a, b in [(0, 1), (0, 2), (1, 2)]])
    attributes = support_vectors("RBF", normal(3, 4)) | {"coefficients": [0.0] * 6, "rho": rho}
    attributes |= {"vectors_per_class": [1, 1, 1], "prob_a": [-1.0] * 3, "prob_b": [0.0] * 3}
    model = ml("SVMClassifier", Fed(X[:1]), outputs=2, classlabels_ints=[0, 1, 2], **attributes)
    check(*model, [0], [chances], atol=2e-3)
