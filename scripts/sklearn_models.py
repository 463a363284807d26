"""scikit-learn pipelines, fitted to seeded tables and converted by skl2onnx.

They share the cache of model_cache.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from model_cache import Feeds, Model
from sklearn import (
    compose,
    decomposition,
    ensemble,
    impute,
    linear_model,
    neural_network,
    pipeline,
    preprocessing,
    svm,
)

FEATURES, TRAINING_ROWS = 20, 3000
CITIES = np.array(["Oslo", "São Paulo", "東京", "", "Lagos"], object)
GRADES = np.array(["low", "middle", "high"], object)


def numbers(rows: int, seed: int) -> Feeds:
    return {"X": np.random.default_rng(seed).standard_normal((rows, FEATURES), np.float32)}


def records(rows: int, seed: int) -> Feeds:
    """A column each, with gaps. Other seeds than 0 have a city that training never saw."""
    random = np.random.default_rng(seed)
    age, income = random.standard_normal((2, rows, 1), np.float32)
    age[random.random(rows) < 0.1] = np.nan
    cities = np.append(CITIES, ["Quito"] if seed else [])
    return {
        "age": age,
        "income": income,
        "rooms": random.integers(1, 6, (rows, 1)),
        "city": random.choice(cities, (rows, 1)),
        "grade": random.choice(GRADES, (rows, 1)),
    }


def amount(feeds: Feeds) -> Any:
    if "X" in feeds:
        x = feeds["X"].T
        noise = np.random.default_rng(0).standard_normal(len(x[0]))
        return x[0] * x[1] + np.sin(2 * x[2]) + x[3] + 0.3 * x[4:].sum(0) + 0.3 * noise
    bonus = (feeds["city"] == "Oslo") - 0.5 * (feeds["grade"] == "low") + 0.2 * feeds["rooms"]
    return (np.nan_to_num(feeds["age"]) + feeds["income"] + bonus).ravel()


def sign(feeds: Feeds) -> Any:
    return (amount(feeds) > 0).astype(np.int64)


def grade(feeds: Feeds) -> Any:
    return GRADES[np.digitize(amount(feeds), [-0.8, 0.8])]


def scaled(*steps: Any) -> Any:
    return pipeline.make_pipeline(preprocessing.StandardScaler(), *steps)


def encoded(last: Any) -> Any:
    columns = compose.make_column_transformer(
        (
            pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()),
            ["age", "income"],
        ),
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["city"]),
        (preprocessing.OneHotEncoder(sparse_output=False), ["rooms"]),
        (preprocessing.OrdinalEncoder(), ["grade"]),
    )
    return pipeline.make_pipeline(columns, last)


@dataclass(frozen=True)
class Pipeline:
    name: str
    estimator: Callable[[], Any]
    target: Callable[[Feeds], Any]
    table: Callable[[int, int], Feeds] = numbers
    gives_maps: bool = True

    def convert(self, path: Path) -> None:
        import pandas
        from skl2onnx import to_onnx

        feeds = self.table(TRAINING_ROWS, 0)
        columns = {name: column.ravel() for name, column in feeds.items()}
        data = feeds["X"] if "X" in feeds else pandas.DataFrame(columns)
        fitted = self.estimator().fit(data, self.target(feeds))
        options = None if self.gives_maps else {"zipmap": False}
        path.write_bytes(to_onnx(fitted, data[:1], options=options).SerializeToString())

    @property
    def model(self) -> Model:
        return Model(f"sklearn-{self.name}", self.convert)


forest = partial(ensemble.RandomForestClassifier, 100, random_state=0)
boosting = partial(ensemble.GradientBoostingClassifier, n_estimators=50, random_state=0)
FORESTS = [
    Pipeline("forest", forest, grade),
    # Pure leaves would tie, which ONNX Runtime decides by its number of threads.
    Pipeline("forest-arrays", partial(forest, min_samples_leaf=3), sign, gives_maps=False),
    Pipeline(
        "forest-regressor", partial(ensemble.RandomForestRegressor, 100, random_state=0), amount
    ),
]
PIPELINES = [
    Pipeline("logistic", lambda: scaled(linear_model.LogisticRegression()), grade),
    Pipeline("logistic-binary", lambda: scaled(linear_model.LogisticRegression()), sign),
    Pipeline("ridge", lambda: scaled(decomposition.PCA(8), linear_model.Ridge()), amount),
    Pipeline("linear-svm", svm.LinearSVC, grade),
    *FORESTS,
    Pipeline("boosting", boosting, grade),
    Pipeline("boosting-binary", boosting, sign),
    Pipeline(
        "boosting-regressor", partial(ensemble.GradientBoostingRegressor, random_state=0), amount
    ),
    Pipeline("svm", lambda: scaled(svm.SVC(probability=True, random_state=0)), grade),
    Pipeline("svm-binary", lambda: scaled(svm.SVC(kernel="poly")), sign),
    Pipeline("svm-regressor", lambda: scaled(svm.SVR()), amount),
    Pipeline("perceptron", lambda: scaled(neural_network.MLPClassifier(tol=0.01)), grade),
    Pipeline(
        "encoders-logistic", lambda: encoded(linear_model.LogisticRegression()), grade, records
    ),
    Pipeline("encoders-forest", lambda: encoded(forest(max_depth=8)), sign, records),
]
