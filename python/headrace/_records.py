"""The methods that all reports and statistics share."""

import enum
from typing import Any


def _fields(record: object) -> dict[str, Any]:
    members = vars(type(record)).items()
    return {name: getattr(record, name) for name, each in members if isinstance(each, property)}


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    return to_dict(value) if hasattr(value, "to_dict") else value


def to_dict(record: object) -> dict[str, Any]:
    return {name: _plain(value) for name, value in _fields(record).items()}


def describe(record: object) -> str:
    fields = ", ".join(f"{name}={value!r}" for name, value in _fields(record).items())
    return f"{type(record).__name__}({fields})"
