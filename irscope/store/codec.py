"""Turns the model's dataclasses into JSON and back, checking every type on the way in."""

from __future__ import annotations

import dataclasses
import functools
import json
import types
import typing
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from irscope.model import Argument

T = TypeVar("T")
Decoder = Callable[[Any], Any]
MAX_NUMBER = 1 << 62  # so that the sum of two times still fits numpy's integers
MAX_ARGUMENT = 1 << 128


def encode(value: Any) -> str:
    return json.dumps(value, default=_fields, separators=(",", ":"))


def _fields(record: Any) -> dict[str, Any]:
    values = ((field, getattr(record, field.name)) for field in dataclasses.fields(record))
    return {field.name: value for field, value in values if value != field.default or isinstance(value, bool)}


def decode(kind: type[T], text: str) -> T:
    """Raises ValueError or TypeError on anything that `encode` would not have written."""
    return _decoder(kind)(json.loads(text))  # type: ignore[no-any-return, arg-type]


@functools.cache
def _decoder(kind: Any) -> Decoder:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        build: Any = kind
        fields = {name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()}
        if kind is Argument:  # a script may pass any integer, such as an unsigned seed
            fields["value"] = lambda data: None if data is None else _integer(data, MAX_ARGUMENT)
        # An unknown field was added by a later release that kept the format.
        return lambda data: build(
            **{name: fields[name](value) for name, value in _expect(data, dict).items() if name in fields}
        )
    if origin is tuple:
        item = _decoder(parts[0])
        return lambda data: tuple(map(item, _expect(data, list)))
    if origin is dict:
        item = _decoder(parts[1])
        return lambda data: {key: item(value) for key, value in _expect(data, dict).items()}
    if origin is Literal:
        return lambda data: parts[parts.index(data)]
    if origin in (types.UnionType, typing.Union):
        if len(parts) > 2:
            return lambda data: _expect(data, parts)
        present = _decoder(next(part for part in parts if part is not type(None)))
        return lambda data: None if data is None else present(data)
    if kind is int:
        return _integer
    if kind is float:
        return lambda data: data if isinstance(data, float) else float(_integer(data))
    return lambda data: _expect(data, kind)


def _integer(data: Any, limit: int = MAX_NUMBER) -> Any:
    if not -limit < _expect(data, int) < limit:
        raise ValueError("a number is out of range")
    return data


def _expect(data: Any, kind: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"unexpected {type(data).__name__}")
    return data
