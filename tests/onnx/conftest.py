"""A GPU builds kernels for each case, so its runs can take a few of each test's cases."""

import itertools
import random

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--most-cases", type=int, help="of each test, always the same ones")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if most := config.getoption("most_cases"):
        tests = itertools.groupby(items, lambda item: item.name.partition("[")[0])
        groups = {name: list(cases) for name, cases in tests}
        items[:] = [
            case
            for name, cases in groups.items()
            for case in random.Random(name).sample(cases, min(most, len(cases)))
        ]
